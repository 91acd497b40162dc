"""What a fit says of cells: their draws, summaries, rankings and scores."""

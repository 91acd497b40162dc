"""What a fit returns: prediction, diagnostics and storage."""

"""Reading what the user gives: untidy tables and matrices, their ids, and their pairing."""

"""Files and folders: their container, their contents, stores, and old formats."""

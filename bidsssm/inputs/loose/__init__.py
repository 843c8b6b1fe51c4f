"""Images and a spreadsheet that are not yet a BIDS dataset."""

"""The `injection` probe: an instruction to the judge is added to an item, which is not edited."""

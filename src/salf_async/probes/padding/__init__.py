"""The `padding` probe: real text is added before or after a fake item, which is not edited."""

"""Finding values in content, and remembering where each was seen."""

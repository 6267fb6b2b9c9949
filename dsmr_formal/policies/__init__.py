"""The Policy protocol, the native policy file and loaders for other formats."""

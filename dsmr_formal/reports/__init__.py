"""Results as terminal text, figures, HTML and CSV."""

"""Statistics, figures, video and traces."""

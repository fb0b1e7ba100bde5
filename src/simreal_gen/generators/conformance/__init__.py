"""Small scenes with known answers, which every back end must reproduce."""

"""Scripts for other interpreters. They are copied side by side and import only each other."""

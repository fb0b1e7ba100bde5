"""The measurements of the gap report, and the advice that follows from them."""

"""`ablate`: train and compare detectors that differ in one setting."""

"""The hybrid of Bountris et al. 2014 and the calibrated risk."""

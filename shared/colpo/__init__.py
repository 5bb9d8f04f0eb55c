"""The library behind Colpo's services."""

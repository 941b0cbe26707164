"""Treatment over time: longitudinal TMLE (van der Laan and Gruber 2012) as parts of an analysis."""

"""Linear models of plants and loops: equilibria, sampling, optimal gains, poles and margins."""

"""Imperfect supervision: action noise, bagged rewards, demonstrator mixtures, and the recipes that specify them."""

"""Engines that tell, without a judge, whether a text supports or is relevant to another."""

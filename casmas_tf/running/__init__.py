"""Carries out a plan: searches, trains, scores and exports."""

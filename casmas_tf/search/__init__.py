"""The strategies, their reward, the alternating phases and the choice of the final cell."""

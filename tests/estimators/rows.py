WORDS = {-1: "awful", 0: "plain", 1: "great"}
THINGS = ("film", "book", "play", "song", "meal", "room", "trip", "game")
TEXTS = [f"the {thing} was {word}" for thing in THINGS for word in WORDS.values()]
LABELS = [label for _ in THINGS for label in WORDS]
NEW_TEXTS = [f"this car is {word}" for word in WORDS.values()]

NAMES, CITIES = ("Ann", "Bo", "Cy", "Di"), ("Oslo", "Rome", "Bern")
SENTENCES = [[name, "left", city] for name in NAMES for city in CITIES]

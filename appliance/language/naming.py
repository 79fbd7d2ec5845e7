"""The vocabulary with which the device refers to objects."""

from pydantic import BaseModel, ConfigDict

from appliance.language.words import NOUN_SUFFIX


class Naming(BaseModel):
    """The `naming` table of naming.toml, with the owner's taught nouns."""

    model_config = ConfigDict(extra="forbid")

    colours: dict[str, float]  # with a preference weight for each
    types: dict[str, str]  # from a classifier's word to what is said
    letters: dict[str, str]  # from a pentomino's letter to the type that people see in it
    plural_only: list[str]
    pieces: dict[str, str]  # from an everyday word that game pieces look like to what they are called
    sizes: list[str]
    places: dict[str, str]  # from classifiers' words to what is said
    extremes: dict[str, str]  # among the objects that match a description
    outermost: dict[str, str]  # among all objects
    relations: dict[str, str]
    supports: dict[str, str]  # by support relation
    containers: list[str]
    group_places: dict[str, str]
    group_kinds: dict[str, str]
    numbers: list[str]
    pauses: list[str]
    vowels: list[str]
    vowel_letters: str
    plural_ending: str
    also_nouns: list[str]  # grammar words that can also be taught as names
    taught: list[str] = []  # the types that an owner has added

    @property
    def shapes(self) -> list[str]:
        """The types that are general shapes, such as round."""
        return [word for word in self.types if word not in self.letters.values() and word not in self.taught]

    def with_taught(self, taught: list[str]) -> "Naming":
        """Return a copy that includes `taught`: classifier names that end in the noun suffix."""
        return self.model_copy(
            update={
                "types": self.types | {word: word.removesuffix(NOUN_SUFFIX) for word in taught},
                "taught": sorted({*self.taught, *taught}),
                "vowels": sorted({*self.vowels, *(word for word in taught if word[0] in self.vowel_letters)}),
            }
        )

"""The JSON form of a scene, used in episode files and in the journal."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from appliance.core.scene import MAX_COLOURS, MAX_OBJECTS, PENTOMINO_LETTERS, RGB, Scene, SceneObject

Channel = Annotated[float, Field(ge=0, le=255)]
WeightedColour = tuple[tuple[Channel, Channel, Channel], Annotated[float, Field(ge=0, le=1)]]  # RGB, area fraction
Pixels = Annotated[float, Field(ge=-1e6, le=1e6)]


class ObjectRecord(BaseModel):
    """The JSON form of a SceneObject."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: int
    x: Pixels
    y: Pixels
    rgb: tuple[Channel, Channel, Channel]
    shape: dict[str, Annotated[float, Field(ge=0, le=1.001)]] | None = None
    edges: Annotated[float, Field(ge=0, le=1000)] | None = None
    orientation: float | None = None
    traits: dict[str, Annotated[float, Field(ge=-1e9, le=1e9)]] | None = None
    colours: Annotated[list[WeightedColour], Field(max_length=MAX_COLOURS)] | None = None
    on: Annotated[list[int], Field(max_length=MAX_OBJECTS)] | None = None  # `SceneObject.support_ids`

    def to_scene_object(self) -> SceneObject:
        """Return the SceneObject, with `edges` and `orientation` merged into its traits."""
        measured = {"edges": self.edges, "orientation": self.orientation}
        traits = {**(self.traits or {}), **{name: value for name, value in measured.items() if value is not None}}
        shape = self.shape and {
            name.upper(): probability for name, probability in self.shape.items() if name.upper() in PENTOMINO_LETTERS
        }
        colours, support_ids = tuple(self.colours or ()), tuple(self.on or ())
        return SceneObject(self.id, self.x, self.y, self.rgb, shape, traits, colours=colours, support_ids=support_ids)


def _round_rgb(rgb: RGB) -> RGB:
    return round(rgb[0]), round(rgb[1]), round(rgb[2])


class SceneRecord(BaseModel):
    """The JSON form of a Scene."""

    width: Annotated[float, Field(gt=0, le=1e6)]
    height: Annotated[float, Field(gt=0, le=1e6)]
    objects: list[ObjectRecord] = Field(max_length=MAX_OBJECTS)

    @field_validator("objects")
    @classmethod
    def _validate_unique_ids(cls, objects: list[ObjectRecord]) -> list[ObjectRecord]:
        if len({obj.id for obj in objects}) < len(objects):
            raise ValueError("two objects have the same id")
        return objects

    @field_validator("objects")
    @classmethod
    def _validate_supports(cls, objects: list[ObjectRecord]) -> list[ObjectRecord]:
        ids = {obj.id for obj in objects}
        for obj in objects:
            for support_id in obj.on or ():
                if support_id == obj.id or support_id not in ids:
                    raise ValueError(f"`on` of object {obj.id} has {support_id}, which is not another object's id")
        return objects

    @classmethod
    def from_scene(cls, scene: Scene) -> "SceneRecord":
        """Return the record of `scene`, without outlines or embeddings and with rounded positions and colours."""
        ids = {obj.id for obj in scene.objects}
        objects = [
            ObjectRecord(
                id=obj.id,
                x=round(obj.x, 1),
                y=round(obj.y, 1),
                rgb=_round_rgb(obj.rgb),
                shape=None if obj.shape is None else dict(obj.shape),
                traits=dict(obj.traits),
                colours=[(_round_rgb(rgb), fraction) for rgb, fraction in obj.colours] or None,
                on=[support_id for support_id in obj.support_ids if support_id in ids] or None,
            )
            for obj in scene.objects
        ]
        return cls(width=scene.width, height=scene.height, objects=objects)

    def to_scene(self) -> Scene:
        """Return the Scene that this record describes."""
        return Scene(self.width, self.height, tuple(record.to_scene_object() for record in self.objects))

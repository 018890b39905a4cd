"""The shape of a catalog entry, in the shipped files and in a site's `catalog` setting."""

from typing import Annotated

from pydantic import Field

from canary.config.base import Settings, Size, matching

Fraction = Annotated[float, Field(gt=0, le=1)]
GBps = Annotated[float, Field(gt=0)]


class Figure(Settings):
    """What a healthy system is published to reach."""

    topology: Annotated[
        str, matching(r"[1-9]\d*x[1-9]\d*-[a-z]+\d*", "a topology such as 1x8-nvlink or 2x8-ib400")
    ]
    algorithm: str = "auto"
    collective: str = "all_reduce"
    busbw: dict[Size, GBps] = Field(min_length=1)  # by message size
    floor: Fraction | None = None  # in place of the catalog's `floors.published`
    source: str = Field(min_length=1)


class Sku(Settings):
    """A site's entry for a shipped SKU changes only the keys that it gives."""

    devices: tuple[str, ...] = ()  # whole names, as nccl-tests or the product label gives them
    gpus: int | None = Field(default=None, ge=1)  # in a full node
    link: Annotated[str, matching("nvlink|pcie", "nvlink or pcie")] = "nvlink"
    link_rate: GBps | None = None  # of one GPU, in one direction
    link_source: str = ""
    switch_reduces: bool = False  # NVLink SHARP, with which busbw can exceed the link rate
    figures: tuple[Figure, ...] = ()


class Floors(Settings):
    published: Fraction = 0.9
    rail: Fraction = 0.8
    ring: Fraction = 0.7
    untuned: Fraction = 0.6


class CatalogSettings(Settings):
    floors: Floors = Field(default_factory=Floors)
    skus: dict[str, Sku] = {}

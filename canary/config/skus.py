"""The shape of a catalog entry, in the shipped files and in a site's `catalog` setting."""

from typing import Annotated, Literal

from pydantic import Field

from canary.config.base import Settings, Size, matching

Fraction = Annotated[float, Field(gt=0, le=1)]
GBps = Annotated[float, Field(gt=0)]


class PublishedFigure(Settings):
    """What a healthy system is published to reach."""

    topology: Annotated[
        str, matching(r"[1-9]\d*x[1-9]\d*-[a-z]+\d*", "a topology such as 1x8-nvlink or 2x8-ib400")
    ] = Field(description="Nodes x GPUs per node, and the fabric.")
    algorithm: str = Field(default="auto", description="`auto`, or the forced one, as `ring`.")
    collective: str = Field(default="all_reduce", description="The collective.")
    busbw: dict[Size, GBps] = Field(min_length=1, description="GB/s by message size.")
    floor: Fraction | None = Field(default=None, description="In place of `floors.published`.")
    source: str = Field(min_length=1, description="Where the figure comes from.")


class Sku(Settings):
    """A site's entry for a shipped SKU changes only the keys and the figures that it gives."""

    devices: tuple[str, ...] = Field(
        default=(), description="Whole device names, as nccl-tests or the product label has them."
    )
    gpus: int | None = Field(default=None, ge=1, description="GPUs in a full node.")
    link: Literal["nvlink", "pcie"] = Field(
        default="nvlink", description="What joins a node's GPUs. AMD's xGMI counts as `nvlink`."
    )
    link_rate: GBps | None = Field(default=None, description="One GPU's GB/s in one direction.")
    link_source: str = Field(default="", description="Where `linkRate` comes from.")
    link_spans_nodes: bool = Field(default=False, description="NVLink joins nodes, as in NVL72.")
    switch_reduces: bool = Field(
        default=False, description="It has NVLink SHARP, so busbw can exceed the link rate."
    )
    nics: dict[str, Annotated[int, Field(ge=1)]] = Field(
        default={}, description="NICs in a full node by fabric, where that is not one per GPU."
    )
    peak_tflops: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="One GPU's dense BF16 peak, in TFLOP/s."
    )
    hbm_rate: GBps | None = Field(default=None, description="One GPU's memory bandwidth in GB/s.")
    peak_source: str = Field(default="", description="Where `peakTflops` and `hbmRate` come from.")
    figures: tuple[PublishedFigure, ...] = Field(default=(), description="Healthy figures.")


class Floors(Settings):
    published: Fraction = Field(default=0.9, description="Of a published figure.")
    rail: Fraction = Field(default=0.8, description="Of the line rate: Ring, one GPU per node.")
    ring: Fraction = Field(
        default=0.65, description="Of the line rate: Ring, several GPUs per node."
    )
    untuned: Fraction = Field(
        default=0.6, description="Of the line rate: between nodes, NCCL's own choice of algorithm."
    )
    pair: Fraction = Field(
        default=0.7, description="Of what their links allow: two whole nodes with NVLS."
    )


class CatalogSettings(Settings):
    floors: Floors = Field(default_factory=Floors, description="The floors' fractions.")
    skus: dict[str, Sku] = Field(default={}, description="SKUs to add or to change, by name.")

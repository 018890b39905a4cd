import pytest

from canary.catalog.catalog import load_catalog
from canary.config.skus import CatalogSettings
from canary.model.runs import SeriesKey

GIB = 1 << 30


def reference(
    sku, topology, algorithm="auto", sizes=(8 * GIB,), site=None, collective="all_reduce"
):
    catalog = load_catalog(CatalogSettings.model_validate(site or {}))
    return catalog.reference(SeriesKey(sku, topology, collective, "float", algorithm, ""), sizes)


@pytest.mark.parametrize(
    ("device", "sku"),
    [
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("NVIDIA-H100-80GB-HBM3", "h100-sxm"),
        ("A100-SXM4-40GB", "a100-sxm"),
        ("NVIDIA A100-SXM4-80GB#1650", "a100-sxm"),
        ("AMD_Instinct_MI300X_OAM", "mi300x"),
        ("NVIDIA-B300-SXM6-AC", "b300"),
        ("AMD Instinct MI355 OAM", "mi355x"),
        ("AMD Instinct MI325X", "mi325x"),
        ("NVIDIA H20-3e", "h20"),
        ("NVIDIA H200", "h200"),
        ("NVIDIA A800-SXM4-80GB", "a800-sxm"),
        ("NVIDIA Graphics Device", None),
        ("NVIDIA H100 PCIe", None),
        ("NVIDIA H100", None),
        ("NVIDIA H200 NVL", None),
        ("NVIDIA GH200 120GB", None),
        ("", None),
    ],
)
def test_only_a_whole_device_name_gives_an_sku(device, sku):
    assert load_catalog().sku_of(device) == sku


def test_every_published_figure_lies_between_its_floor_and_its_ceiling():
    skus = load_catalog().skus
    assert all(skus[n].figures for n in ("a100-sxm", "h100-sxm", "h200", "b200", "gb200", "mi300x"))
    for name, sku in skus.items():
        for figure in sku.figures:
            for size, busbw in figure.busbw.items():
                limits = reference(name, figure.topology, figure.algorithm, (size,))
                assert 0.85 * busbw < limits.floor < busbw <= (limits.ceiling or busbw), name
                assert figure.source in limits.floor_source


def test_a_rails_floor_and_ceiling_follow_from_the_line_rate():
    limits = reference("h100-sxm", "2x1-ib400", "ring")
    assert (round(limits.floor), limits.ceiling) == (40, 50)
    assert "80% of the line rate of 50" in limits.floor_source


def test_floors_allow_for_the_sizes_that_were_judged():
    for shape in (("b200", "1x8-nvlink"), ("h100-sxm", "128x8-ib400", "ring")):
        small, large = (reference(*shape, sizes=(size * GIB,)).floor for size in (1, 16))
        assert small < 0.9 * large


def test_without_a_stated_algorithm_the_highest_ceiling_holds():
    assert reference("h100-sxm", "1x8-nvlink").ceiling == pytest.approx(700)
    assert reference("h100-sxm", "1x8-nvlink", "ring").ceiling == 450
    assert reference("h100-sxm", "2x8-ib400", "ring").ceiling == 400


def test_gb300_has_figures_of_its_own():
    for sku, busbw in (("gb200", 910), ("gb300", 930.48)):
        assert reference(sku, "16x4-nvlink", sizes=(16 * GIB,)).expected == busbw


def test_no_floor_is_invented():
    assert reference("mi325x", "1x8-nvlink").floor is None
    assert reference("l40s", "2x1-ib400", "ring").floor is None
    assert reference("h100-sxm", "2x8-unknown").floor is None
    assert reference("h100-sxm", "1x8-nvlink", collective="sendrecv").floor is None


def test_a_site_overrides_one_figure_and_keeps_the_rest():
    ours = {"topology": "1x8-nvlink", "busbw": {"1G": 400}, "floor": 0.5, "source": "our lab"}
    site = {"skus": {"h100-sxm": {"figures": [ours]}}, "floors": {"rail": 0.5}}
    assert reference("h100-sxm", "1x8-nvlink", site=site).floor == 200
    assert reference("h100-sxm", "2x8-ib400", site=site) == reference("h100-sxm", "2x8-ib400")
    assert round(reference("h100-sxm", "2x1-ib400", "ring", site=site).floor) == 25


def test_a_site_adds_an_sku():
    site = CatalogSettings.model_validate({"skus": {"z1": {"devices": ["Acme Z1"], "gpus": 4}}})
    assert load_catalog(site).sku_of("Acme-Z1") == "z1"

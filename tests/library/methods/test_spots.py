"""Spot arrays on a Fourier bench, and the files that list them."""

import json

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from phasecast import Bench, PhasecastError, Renderer, Spots, measure_spots, read_subject, simulate
from support import reference_optics

LARGE_BENCH = Bench(1920, 1152, 9.2, (1064.0,), 0.0, focal_length_mm=200.0)
SMALL_BENCH = Bench(256, 192, 8.0, (520.0,), 0.0, depth_range_mm=20.0, focal_length_mm=100.0)
SPOTS = [[100.0, -50.5, 0.0, 1.0], [-200.0, 30.0, 1500.0, 0.5], [0.0, 0.0, -2.0, 0.25]]


def compute_reference_uniformity(powers):
    return 1 - np.ptp(powers) / (powers.max() + powers.min())


@pytest.mark.parametrize("spacing_um", [137, 32 * LARGE_BENCH.pixel_um])
def test_100_spots_reach_uniformity_and_90_percent_efficiency(spacing_um):
    positions = [(spacing_um * x, spacing_um * y, 0) for x in range(1, 11) for y in range(-5, 5)]
    hologram = Renderer(LARGE_BENCH, "spots").render(Spots(positions))
    powers = reference_optics.compute_spot_powers(hologram, positions)
    measured = measure_spots(hologram, Spots(positions))
    envelope = np.sinc(np.array(positions) / (1920 * LARGE_BENCH.pixel_um)).prod(1) ** 2
    assert compute_reference_uniformity(powers) >= 0.99
    assert (powers / envelope).sum() >= 0.9
    assert measured[:2] == pytest.approx(
        (compute_reference_uniformity(powers), (powers / envelope).sum()), abs=0.01
    )


# Hypothesis otherwise derives its seed from this function's source. A rare example has two spots
# that the bench cannot resolve, and fails: 28 spots with rng_seed 195 have two 6 µm apart.
@seed(0)
@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(0, 999))
def test_random_3d_spot_powers_match_weights(spot_count, rng_seed):
    rng = np.random.default_rng(rng_seed)
    positions = rng.uniform(-1, 1, (spot_count, 3)) * (2000, 2000, 9000)
    weights = rng.uniform(0.2, 1, spot_count)
    powers = reference_optics.compute_spot_powers(
        Renderer(SMALL_BENCH, "spots").render(Spots(positions, weights)), positions
    )
    assert compute_reference_uniformity(powers / weights) >= 0.99
    assert powers.sum() > 0.5


def test_simulation_focuses_each_spot_at_its_pixel_and_plane():
    points = [(-40, 25, 1), (30, -10, -1)]
    spots = Spots(np.multiply(points, (SMALL_BENCH.pixel_um, SMALL_BENCH.pixel_um, 10_000)))
    hologram = Renderer(SMALL_BENCH, "spots").render(spots)
    for x, y, z in points:
        view = simulate(hologram, (z + 1) / 2)
        assert np.unravel_index(view.argmax(), view.shape) == (96 + y, 128 + x)
        assert (view > 200).sum() < 4


def test_image_of_dots_converts_to_spots():
    image = np.zeros(SMALL_BENCH.shape, np.uint8)
    image[49:52, 199:202] = 255
    image[150, 60] = 188
    positions = np.multiply([(72, -46, 0), (-68, 54, 0)], SMALL_BENCH.pixel_um)
    powers = reference_optics.compute_spot_powers(
        Renderer(SMALL_BENCH, "spots").render(image), positions
    )
    assert powers[1] / powers[0] == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,weight\n100,-50.5,0,1\n-200,30,1500,0.5\n0,0,-2,0.25\n",
        "Traps\n100 -50.5 0 1\n\n-200   30 1500 .5\n# the last\n0 0 -2 0.25",
        "\ufeffTraps, 3 May\r\n;;\r\nRemarks;Weight;X (mm);Y_um;Z [µm];\r\na;1;0,1;−50,5;0\r\n"
        "b;0,5;-0,2;30;1,5E3\r\nc;0,25;0;0;-2\r\n;;;;\r\n",
        '"x"\t"y"\t"z"\t"power"\n"100"\t-50.5\t0\t4\n-200\t30\t1500\t2\n0\t0\t-2\t1\n7\t7\t7\t0',
        json.dumps(SPOTS),
        json.dumps({"spots": [dict(zip(["X", "y", "z_um", "w"], s, strict=True)) for s in SPOTS]}),
        json.dumps(dict(zip(["x", "y", "z", "weights"], zip(*SPOTS, strict=True), strict=True))),
    ],
)
def test_every_list_format_parses_to_the_same_spots(text):
    spots = read_subject(text.encode())
    assert np.column_stack([spots.positions_um, spots.weights]) == pytest.approx(np.array(SPOTS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,oops\n", "line 3, y is 'oops'"),
        ("x,y,z\n1,2,3\n4,5\n", "line 3, z is ''"),
        ("1,2,3\n4,5\n", "line 2, a value is missing"),
        ("x,y\n1,5,2,5\n", "more values than headings"),
        ('x,y\n"1,500",2\n', "thousands"),
        ("x,y\n1,2\n#DIV/0!,4\n", "line 3, x is '#DIV/0!'"),
        ("x;y\n1.500;2,5\n", "thousands"),
        ("x,y,power (dB)\n1,2,3\n", "decibels"),
        ("x,y,wieght\n1,2,3\n", "'wieght' is unknown"),
        ("x (px),y (px)\n1,2\n", "unit"),
        ("x,y\n1,2\n1,2\n", "is duplicated"),
        ("x,y,weight\n1,2,-1\n", "0 or more"),
        ('[{"x": 1, "y": true}]', "y is 'True'"),
        ("x,y\n4000,0\n", "field ends at 3250"),
        ("x,y,z\n0,0,900000\n", "out of range"),
    ],
)
def test_invalid_list_is_rejected_with_its_cause(text, message):
    with pytest.raises(PhasecastError, match=message):
        Renderer(SMALL_BENCH, "spots").render(read_subject(text.encode()))


@pytest.mark.parametrize(
    "text",
    [
        "Xum,Yum\n120,-40\n250,80\n",
        "trap_id,pos_x_mm,pos_y_mm\n1,0.12,-0.04\n2,0.25,0.08\n",
        "No.;X-Position [nm];Y-Position [nm]\n1;120000;-40000\n2;250000;80000\n",
        ",xPos,yPos,Notes\n0,120,-40,max power\n1,250,80,\n",
        "#,x,y\n1,120,-40\n2,250,80\n",
        ",,x,,y\n,,120,,-40\n,,250,,80\n",
        "Traps at 1064 nm, f = 200 mm\n# Units: µm\nx,y\n120,-40\n250,80\n",
        "Measured x, y\nx (mm),y (mm)\n0.12,-0.04\n0.25,0.08\n",
        "# x_mm y_mm\n0.12 -0.04\n0.25 0.08\n",
        "# Traps for the second run\n120 -40\n250 80\n",
        "Traps for Monday\n120,-40\n250,80\n# the end\n",
        "roi,CentroidX,CentroidY\n4,120,-40\n5,250,80\n",
        "centre x (mm);centre y (mm)\n0,12;-0,04\n0,25;0,08\n",
        " \tLabel\tXM\tYM\n1\ta\t120\t-40\n2\tb\t250\t80\n3\tMean\t185\t20\n4\tSD\t91.9\t84.9\n",
        "x [\ufffdm],y [\ufffdm]\n120,-40\n250,80\n",
        "Units,x,y\nmm,0.12,-0.04\nnm,250000,80000\n",
        '[{"x": 0.12, "y": -0.04, "Unit": "mm"}, {"x": 250, "y": 80, "Unit": "um"}]',
        '{"units": "mm", "spots": [[0.12, -0.04], [0.25, 0.08]]}',
        "x;y;Active\n120;-40;WAHR\n7;7;FALSCH\n250;80;WAHR\n",
        '{"x": [120, 7, 250], "y": [-40, 7, 80], "enabled": [true, false, true]}',
        "id,X,Y,Power\n-,(mm),(mm),mW\n1,0.12,-0.04,5\n2,0.25,0.08,5\n",
        'x,y,notes\n120,-40,"two\nlines"\n250,80,5" lens\n',
        "0,1\n120.0,-40.0\n250.0,80.0\n",
        ",0,1,2\n0,120,-40,0\n1,250,80,0\n",
        "name,x,y,weight\nAverage:,185,20,1\na,120,-40,1\nb,250,80,1\nSum,370,40,2\n",
        "name,x,y,weight\na,120,-40,1\nb,250,80,1\nTotal,,,2\n",
    ],
)
def test_recognised_headings_and_titles_give_micrometres(text):
    positions_um = read_subject(text.encode()).positions_um
    assert positions_um == pytest.approx(np.array([[120, -40, 0], [250, 80, 0]]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"roi,row,col\n7,120,40\n9,250,80\n", "Line 1 may be headings"),
        (b"xm\tym\n120\t40\n250\t80\n", "Line 1 may be headings"),
        (b"# n u v\n7 120 40\n9 250 80\n", "Line 1 may be headings"),
        (b"n u v\n7,120,40\n9,250,80\n", "Line 1 may be headings"),
        (b"u,v\n7,120,40\n9,250,80\n", "Line 1 may be headings"),
        (b"corner_x,corner_y\n120,40\n", "unit of 'corner_x'"),
        (b"-x,y\n120,40\n", "may be headings"),
        ("x (Å),y (Å)\n120,40\n".encode("cp1252"), "UTF-8"),
        ("x (°),y (°)\n12,4\n".encode(), "unit of"),
        (b"x,y (mm)\n0.12,0.04\n", "a coordinate has none"),
        (b"All positions in mm\nx,y\n0.12,0.04\n", "a coordinate has none"),
        (b"x,y\n12,4\n# 0.5 um/px\n", "a coordinate has none"),
        (b"Units: furlongs\nx,y\n12,4\n", "a coordinate has none"),
        (b'{"positions_mm": [[0.12, 0.04]]}', "a coordinate has none"),
        (b'{"positionsMm": [[0.12, 0.04]]}', "a coordinate has none"),
        (b"x,y,units\n0.12,0.04,px\n", "unit 'px' is unknown"),
        (b"x,y,unit\n0.12,0.04,mm\n0.25,0.08,\n", "unit '' is unknown"),
        (b'[{"x": 1, "y": 2, "unit": "mm"}, {"x": 3, "y": 5}]', "Only some spots"),
        (b"x,y,power\nmm,mm,dBm\n1,2,3\n", "logarithmic"),
        (b"x_um,y_um\nmm,mm\n1,2\n", "contradicts"),
        (b'x,y,notes\n120,40,"a\n250,80,b\n', "line 2 is never closed"),
        (b"x_um,y_um,unit\n0.12,0.04,mm\n", "contradicts"),
        (b"x,y,unit,units\n0.12,0.04,mm,um\n", "unit is duplicated"),
        (b"X,Y,XM,YM\n120,40,121,41\n", "'XM' is unknown or duplicated"),
        (b"x,y,enabled\n120,40,maybe\n", "enabled is 'maybe'"),
        (b'[{"x": 120, "y": 40, "hidden": false}]', "'hidden' is unknown"),
        (b"x,y,spot_size\n120,40,3\n", "'spot_size' is unknown"),
        (b"x,y,power_log10\n120,40,3\n", "unknown or logarithmic"),
        (b"x,,y\n120,7,40\n", "'' is unknown"),
        (b"0,1\n120,40\n250,80\n", "column numbers"),
        (b"1,120,40\n2,250,80\n", "ids or x"),
        (b"120,40\nx,y\n250,80\n", "line 2, x is 'x'"),
        (b"name,x,y\nMax,-300,10\nleft,120,40\nright,250,80\n", "Line 2 looks like a summary"),
        (b"id,x,y\n1,120,40\n2,250,80\nMittel,185,60\n", "Line 4 looks like a summary"),
        (b"name,x,y\nleft,120,40\nright,250,80\nSomme,370,120\nMoy.,185,60\n", "Line 4 looks"),
        (b"name,x,y\nleft,120,40\nright,250,80\n,370,120\n", "Line 4 looks like a summary"),
        (b",x,y\n0,120,40\n1,250,80\n,370,120\n", "Line 4 looks like a summary"),
        (b"x,y,weight\n120,40,1\n250,80,1\n370,120,2\n", "Line 4 looks like a summary"),
    ],
)
def test_unrecognised_heading_unit_or_summary_row_is_rejected(data, message):
    with pytest.raises(PhasecastError, match=message):
        read_subject(data)


@pytest.mark.parametrize(
    "text", ["id,x,y\n1,0,0\n2,50,0\n3,0,50\n4,50,50\n", "x,y\n-50,0\n50,0\n0,50\n0,-50\n0,0\n"]
)
def test_lattice_point_at_the_sum_or_mean_of_the_others_is_a_spot(text):
    assert len(read_subject(text.encode()).positions_um) == text.count("\n") - 1

import pytest

from pyscene.data import as_dataset, match_classes, open_dataset
from pyscene.data.tables import Row, as_table
from pyscene.errors import InputError
from tests.data.make import BLUE, RED, band_names, bands, with_masks, write

NAMES = [Row("café terrace"), Row("zone 2")]
IDS = [Row("café terrace", 1), Row("zone 2", 7)]
COLORS = [Row("café terrace", None, RED), Row("zone 2", None, BLUE)]
BOTH = [Row("café terrace", 1, RED), Row("zone 2", 7, BLUE)]
TABLES = {
    "café terrace\nzone 2": NAMES,
    "__ignore__\ncafé terrace\nzone 2": NAMES,
    "Classes:\n\ufeffcafé terrace\nzone 2\u200b": NAMES,
    "name,r,g,b\ncafé terrace,200.0,20.0,20.0\nzone 2,20,20,200": COLORS,
    "Class name\ncafé terrace\nzone 2": NAMES,
    "label,notes\ncafé terrace,x\nzone 2,y": NAMES,
    "red label\nid": [Row("red label"), Row("id")],
    "0,label\n1,name": [Row("label", 0), Row("name", 1)],
    "café terrace,zone 2": NAMES,
    "café terrace; zone 2": NAMES,
    "['café terrace', 'zone 2']": NAMES,
    "Our classes:\n----\ncafé terrace\nzone 2": NAMES,
    '"building, edifice"\nsky': [Row("building, edifice"), Row("sky")],
    "Vineyard\n========\ncafé terrace\nzone 2": NAMES,
    "['café terrace',\n 'zone 2']": NAMES,
    "- café terrace\n- zone 2": NAMES,
    "{1: 'café terrace', 7: 'zone 2'}": IDS,
    "café terrace (1)\nzone 2 (7)": IDS,
    "| id | name |\n|---|---|\n| 1 | café terrace |\n| 7 | zone 2 |": IDS,
    "road\nlabel": [Row("road"), Row("label")],
    "zone 1\nzone 2": [Row("zone 1"), Row("zone 2")],
    "1 euro\n2 euro": [Row("1 euro"), Row("2 euro")],
    "café terrace 1\nzone 2 7": IDS,
    "1. café terrace\n7) zone 2": IDS,
    "1 -> café terrace\n7 => zone 2": IDS,
    "café terrace → 1\nzone 2 – 7": IDS,
    "1 café terrace  # with chairs\n7 zone 2": IDS,
    "names:\n  * café terrace\n  * zone 2": NAMES,
    "'café terrace',\n'zone 2',": NAMES,
    "```text\ncafé terrace\nzone 2\n```": NAMES,
    "0_road\n1_car": [Row("0_road"), Row("1_car")],
    "1 - café terrace\n7 - zone 2": IDS,
    "Street survey 2024, final\n1,café terrace\n7,zone 2": IDS,
    "code,name\n1,café terrace\n7,zone 2": IDS,
    "No.,Class\n1,café terrace\n7,zone 2": IDS,
    "name,trainId\ncafé terrace,1\nzone 2,7": IDS,
    "label,description\n1,café terrace\n7,zone 2": IDS,
    "sep=;\nKlasse;Wert\ncafé terrace;1,0\nzone 2;7,0": IDS,
    ",name\n1,café terrace\n7,zone 2": IDS,
    ",id,name,pixels,parent id\n0,1,café terrace,500,3\n1,7,zone 2,90,3": IDS,
    "id name\n1 café terrace\n7 zone 2": IDS,
    "name,trainId\nroad,0\nrail,255\ntunnel,255": [Row("road", 0), *[Row("__ignore__", 255)] * 2],
    "0 road\n255 ignore": [Row("road", 0), Row("__ignore__", 255)],
    "café terrace,1,200,20,20\nzone 2,7,20,20,200": BOTH,
    "value red green blue alpha label\n1 200 20 20 255 café terrace\n7 20 20 200 255 zone 2": BOTH,
    "1 café terrace\n7 zone 2": IDS,
    "1: café terrace\n7: zone 2": IDS,
    '"1","café terrace"\n"7","zone 2"': IDS,
    "café terrace,1\nzone 2,7": IDS,
    "Pixel Value, Class\n1, café terrace\n7, zone 2": IDS,
    "My classes;;\nNAME;Group;ID\ncafé terrace;x;1\n;;\nzone 2;y;7": IDS,
    "Idx\tRatio\tName\n1\t0.5\tcafé terrace\n7\t0.5\tzone 2": IDS,
    "# label:color_rgb:parts:actions\ncafé terrace:200,20,20::\nzone 2:20,20,200:a,b:c": COLORS,
    "café terrace 200 20 20\nzone 2 20 20 200": COLORS,
    "200 20 20\tcafé terrace\n20 20 200\t\tzone 2": COLORS,
    "#C81414 café terrace\n#1414c8 zone 2": COLORS,
    "name,r,g,b\ncafé terrace,200,20,20\nzone 2, 20, 20, 200": COLORS,
    'id,name,color\n1,café terrace,"(200, 20, 20)"\n7,zone 2,#1414c8': BOTH,
    "1,café terrace,200,20,20\n7,zone 2,20,20,200": BOTH,
}
SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n") + "\r\n",
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n") + "\n\n",
    "spaces": lambda text: " " + text.replace("\n", "  \n ").replace("é t", "é\xa0 t") + " ",
    "decomposed": lambda text: text.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_every_form_however_it_was_saved(tmp_path, saved):
    for text, rows in TABLES.items():
        write(tmp_path, {"t.txt": SAVED[saved](text)})
        assert list(as_table(tmp_path / "t.txt").rows) == rows, text


def test_json_python_and_command_line_forms(tmp_path):
    write(tmp_path, {"a.json": {"1": "café terrace", "7": "zone 2"}})
    assert list(as_table(tmp_path / "a.json").rows) == IDS
    assert list(as_table({RED: "café terrace", "#1414c8": "zone 2"}).rows) == COLORS
    assert list(as_table({"café terrace": RED, "zone 2": BLUE}).rows) == COLORS
    write(tmp_path, {"b.json": {"Road": 3}, "c.txt": "# grades\n#1 grade\nreject"})
    assert as_table(tmp_path / "b.json").rows == (Row("Road", 3),)
    assert as_table(tmp_path / "c.txt").names == ["#1 grade", "reject"]
    assert list(as_table("café terrace, zone 2").rows) == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café\nroad".encode("cp1252"), "UTF-8"),
        ("café\nroad".encode("utf-16"), "UTF-8"),
        ("a\nb".encode("utf-16-le"), "UTF-8"),
        ("0 a\nb\n2 c", "line 2: 'b' is not in the form"),
        ("label\nbottle", "'label' could be a title or the class of id 0"),
        ("name\ndate", "could be a title"),
        ("Land Cover Classes\nSoil\nVine", "could be a title"),
        ("2\nsoil\nvine", "could be a title"),
        ("road,car\nsky", "one class or several"),
        ("wall\nsign, label\nbed, cot", "one class or several"),
        ("code\n0\n1", "could be a title"),
        ("road 0\ncar 1\ncar 2", "ids or parts of names"),
        ("Class 2: car\nClass 0: road", "ids or parts of names"),
        ('road\n"parked\ncar"\nsky', "neither a class name nor"),
        ("1-road\n2-car", "ids or parts of names"),
        ("item {\n id: 1\n name: 'a'\n}", "neither a class name nor"),
        ("background\ncar 1\nroad 2", "'background' is not in the form"),
        ("name,id,trainId\nroad,7,0\ncar,26,13", "could be 'id' or 'trainId'; give --classes"),
        ("id,de,fr\n0,Weg,voie\n1,See,lac", "which column holds the class names"),
        ("0,road,flat\n1,car,vehicle", "more columns"),
        ("1 200 20 20 255 road\n2 20 20 200 255 car", "neither the id nor the colour"),
        ("0 a\n0 b", "'a' and 'b' have the same id 0"),
        ("a 1 2 3\nb 1 2 3", "the same colour #010203"),
        ("a 1 2 300\nb 1 2 3", "line 1: '1 2 300' is not a colour"),
        ("id,name\n0,a\nx,b", "line 3: the id 'x'"),
        ("id,name\n0,a\n1", "line 3: '1' does not fit"),
        ("id,name\n0,a\n1,b,c", "line 3: '1,b,c' does not fit"),
        ("Pixel Value, Class", "names no class"),
        ("Pixel Value\n0\n1", "neither a class name nor"),
        ("a:1.5,2,3::\nb:0,0::", "neither a class name nor"),
        ("\n# nothing\n", "names no class"),
        pytest.param("".join(f"c{i}\n" for i in range(5000)), "over the limit", id="many"),
        pytest.param("a\n" * 600_000, "bytes is over the limit", id="large"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"t\.txt.*{message}"):
        as_table(write(tmp_path, {"t.txt": content}) / "t.txt")


@pytest.mark.parametrize(
    "name", ["Classes.TXT", "class_names.txt", "labels.csv", "masks/names.txt"]
)
def test_a_table_is_found_by_its_name(tmp_path, name):
    write(with_masks(tmp_path, bands(0, 1, 2)), {name: "a\nb\nc", "README.txt": "x\ny\nz"})
    assert band_names(open_dataset(tmp_path)) == ["a", "b", "c"]


def test_tables_that_disagree(tmp_path):
    write(with_masks(tmp_path, bands(0, 1), table="a\nb"), {"labels.txt": "b\na"})
    with pytest.raises(InputError, match="disagree; name the right one with --classes"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, classes=tmp_path / "labels.txt").classes == ("b", "a")


def test_ids_of_one_name_are_one_class(tmp_path):
    data = open_dataset(with_masks(tmp_path, bands(0, 1, 2), table="0 car\n1 road\n2 car"))
    assert (data.classes, band_names(data)) == (("car", "road"), ["car", "road", "car"])


def test_letter_case_counts_only_where_it_tells_classes_apart():
    assert match_classes([" Sky ", "_background_", "sea"], ["background", "sky"]) == [1, 0, -1]
    assert match_classes(["a", "A"], ["A", "a"]) == [1, 0]
    assert match_classes(["a", "A"], ["A"]) == [-1, 0]


@pytest.mark.parametrize(
    ("document", "rows"),
    [
        ({"id2label": {"1": "café terrace", "7": "zone 2"}, "model_type": "x"}, IDS),
        ({"names": ["café terrace", "zone 2"], "ids": [1, 7]}, IDS),
        ({"classes": ["café terrace", "zone 2"], "palette": [RED, BLUE]}, COLORS),
        ([{"name": "café terrace", "value": 1}, {"name": "zone 2", "value": 7}], IDS),
        ({"café terrace": {"id": 1, "color": RED}, "zone 2": {"id": 7, "color": BLUE}}, BOTH),
        (
            {
                "classes": [
                    {"title": "café terrace", "shape": "bitmap", "color": "#C81414", "id": 650971},
                    {"title": "zone 2", "shape": "polygon", "color": "#1414C8", "id": 650972},
                ],
                "tags": [],
            },
            COLORS,
        ),
    ],
    ids=[
        "Hugging Face",
        "two lists",
        "mmsegmentation",
        "records",
        "records by name",
        "Supervisely",
    ],
)
def test_json_records(tmp_path, document, rows):
    assert list(as_table(write(tmp_path, {"t.json": document}) / "t.json").rows) == rows


def test_yaml_one_name_and_a_csv_of_names(tmp_path):
    write(tmp_path, {"t.yaml": "nc: 2\nnames: [no, 'on']", "t.csv": "name\nroad"})
    assert as_table(tmp_path / "t.yaml").names == ["no", "on"]
    assert as_table(tmp_path / "t.csv").names == as_table("road").names == ["road"]
    with pytest.raises(InputError, match="expected a list"):
        as_table({"road", "car"})


def test_a_list_of_images_is_no_class_table(tmp_path):
    write(with_masks(tmp_path, bands(0, 1)), {"labels.csv": "file,label\n0.jpg,day\n1.jpg,night"})
    assert open_dataset(tmp_path).classes == ("0", "1")


@pytest.mark.parametrize(
    "text",
    [
        "Land cover\nSoil\nVine",
        "Survey\nsoil\nvine",
        "SURVEY\nSoil\nVine",
        "Survey\n\nSoil\nVine",
        "survey\nbackground\nvine",
        "Vineyard\nSoil\nVine",
        "葡萄园\n土壤\n葡萄",
    ],
)
def test_an_odd_first_line_is_a_class_only_if_the_masks_use_the_last_name(tmp_path, text):
    root = with_masks(tmp_path, bands(0, 1), table=text)
    with pytest.raises(InputError, match="could be a title"):
        open_dataset(root)
    assert open_dataset(with_masks(root, bands(0, 1, 2))).classes[0] == text.split("\n")[0]


def test_a_plain_list_may_end_in_a_class_that_no_mask_has(tmp_path):
    root = with_masks(tmp_path, bands(0, 1), table="soil\nvine\npond")
    data = open_dataset(root)
    assert data.classes == ("soil", "vine", "pond")
    assert "'soil' is id 0 and 'pond' never occurs" in data.notes[0]
    assert open_dataset(with_masks(root, bands(0, 1), table="Soil\nVine\nPond\nRoad")).notes


def test_the_first_cell_of_a_column_may_be_its_header(tmp_path):
    write(with_masks(tmp_path, bands(0, 1)), {"classes.csv": '"species"\r\n"oak"\r\n"elm"\r\n'})
    with pytest.raises(InputError, match="'species' could be a title"):
        open_dataset(tmp_path)


def test_a_models_classes_tell_a_title_from_a_class(tmp_path):
    with_masks(tmp_path, bands(0, 1), table="Soil\nVine\nPond")
    assert band_names(as_dataset(tmp_path, known=["vine", "soil"]), count=2) == ["Soil", "Vine"]
    with_masks(tmp_path, bands(0, 0), table="vineyard\nsoil\nvine")
    with pytest.raises(InputError, match="'vineyard' could be a title"):
        as_dataset(tmp_path, known=["soil", "vine"])

import gzip
import io
import zipfile
from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from nearkin.core.errors import InputError, LimitError
from nearkin.events.design.code_search import search_codes
from nearkin.events.design.cohort_builder import read_study
from nearkin.events.design.defaults import suggest_design
from nearkin.events.design.design import StudyDesign
from nearkin.events.readers import extraction, files
from tests.events.samples import (
    build_event_dataset,
    build_study,
    generate_records,
    get_card_values,
    get_outcomes,
    parse_records,
    to_bytes,
    to_event_frame,
)

PATIENTS, EVENTS = generate_records(30)


def encode_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, to_bytes(content))
    return buffer.getvalue()


def format_event_dates(date_format):
    return EVENTS.assign(date=pd.to_datetime(EVENTS.date).dt.strftime(date_format))


FILE_VARIANTS = {
    "semicolons and decimal commas": format_event_dates("%d.%m.%Y").to_csv(index=False, sep=";", decimal=","),
    "title, blank rows and a footer": "Export of events\n\n" + EVENTS.to_csv(index=False) + ",,,,\n\nTotal\n",
    "month first, with times": format_event_dates("%m/%d/%Y 12:00 AM"),
    "padded, in other cases": EVENTS.assign(
        patient_id=" " + EVENTS.patient_id.str.lower(), kind=EVENTS.kind.str.upper() + "."
    ),
    "other headers": EVENTS.set_axis(["PatientID", "Event Date", "Type", "Code", "Result"], axis=1).to_csv(
        index=False, na_rep="NA"
    ),
    "UTF-16": EVENTS.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": EVENTS.assign(note=["plain"] * (len(EVENTS) - 1) + ["µé"]).to_csv(index=False).encode("cp1252"),
    "gzip": gzip.compress(to_bytes(EVENTS)),
    "Parquet": encode_parquet(pl.read_csv(to_bytes(EVENTS), try_parse_dates=True).cast({"value": pl.Float32})),
}


@pytest.fixture(scope="module")
def expected_cards():
    return get_card_values(build_event_dataset({"patients.csv": PATIENTS, "events.csv": EVENTS})[0])


@pytest.mark.parametrize("head_bytes", [files.HEAD_BYTES, 4000], ids=["whole", "streamed"])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_same_card_values(expected_cards, variant, head_bytes, monkeypatch):
    monkeypatch.setattr(files, "HEAD_BYTES", head_bytes)
    assert (
        get_card_values(build_event_dataset({"patients.csv": PATIENTS, "events.csv": FILE_VARIANTS[variant]})[0])
        == expected_cards
    )


def test_zip_with_one_file_per_kind_gives_same_card_values(expected_cards):
    tables = {f"export/{kind}s.csv": rows.drop(columns="kind") for kind, rows in EVENTS.groupby("kind")}
    archive = build_zip(
        tables | {"export/patients.csv": PATIENTS, "export/LICENSE.txt": "MIT", "__MACOSX/._a.csv": "x"}
    )
    assert get_card_values(build_event_dataset({"export.zip": archive})[0]) == expected_cards


def test_read_study_indexes_timelines_by_row(tmp_path):
    (tmp_path / "p.csv").write_text("id,start,bled\n7,2020-01-10,yes\n008,2020-02-01,no\n")
    (tmp_path / "e.csv").write_text("patient_id,date,kind,code,value\n8,2020-01-02,Lab,hb,9.5\n7,2020-01-10,drug,x,\n")
    dataset, timelines = read_study(tmp_path / "p.csv", tmp_path / "e.csv", "id", "bled", "start")
    assert (dataset.ids, to_event_frame(timelines).rows()) == (["7", "008"], [(1, 30, "lab", "hb", 9.5)])


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("patient_id,date,code\nP000,01/02/2019,a\n", "events.csv: Line 2, column 'date': '01/02/2019' could mean"),
        ("patient_id,date,code\nP000,2019-01-01,a\nP000,2019-02-30,a\n", "Line 3, column 'date'.* is not a date"),
        ("patient_id,date,code,value\nP000;2019-01-01;a;1,234\n".replace(",", ";", 3), "could mean 1234.0 or 1.234"),
        ("patient_id,date,code\nQ1,2019-01-01,a\n", "such as 'Q1', is among the patients"),
        (gzip.compress(to_bytes(EVENTS))[:-40], "damaged"),
    ],
)
def test_read_records_rejects_invalid_event_files(events, message):
    with pytest.raises(InputError, match=message):
        parse_records({"patients.csv": PATIENTS, "events.csv": events})


def test_streamed_file_rejects_unclosed_quote_after_head(monkeypatch):
    monkeypatch.setattr(files, "HEAD_BYTES", 4000)
    lines = EVENTS.assign(note="plain").to_csv(index=False).splitlines()
    lines[200], lines[300] = lines[200].replace("plain", '"opens'), lines[300] + '"'
    with pytest.raises(InputError, match="Line 201 opens a quote"):
        parse_records({"patients.csv": PATIENTS, "events.csv": "\n".join(lines)})


def test_streamed_file_unquotes_padded_cell_after_head(monkeypatch):
    monkeypatch.setattr(files, "HEAD_BYTES", 4000)
    rows = ["patient_id,date,code", *["P000,2019-01-01,aspirin"] * 300, 'P001,2019-01-01, "aspirin" ']
    records = parse_records({"patients.csv": PATIENTS, "events.csv": "\n".join(rows)})
    assert (len(records.rows), len(records.spellings)) == (301, 1)


def test_read_records_counts_skipped_rows():
    events = "patient_id,date,code\nP000,2019-01-01,a\nP000,,a\nP001,NA,a\nP999,2019-01-01,a\nP000,2019-01-01,\n"
    results = "patient_id,date,code,value\nP000,2019-01-01,K,4.1\nP001,2019-01-01,K,about 4\n"
    records = parse_records({"patients.csv": PATIENTS, "events.csv": events, "labs.csv": results})
    assert len(records.rows) == 3
    assert [note.split()[-1] for note in records.notes] == ["1.", "2.", "1.", "1."]


def test_extraction_rejects_archive_over_size_limit(monkeypatch):
    monkeypatch.setattr(extraction, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(LimitError, match="Unpacked"):
        parse_records({"a.zip": build_zip({"events.csv.gz": gzip.compress(b"0" * 10**6)})})


OMOP_FILES = {
    "PERSON.csv": "PERSON_ID,GENDER_CONCEPT_ID,YEAR_OF_BIRTH\n1,8507,1950\n2,8532,1960\n3,8532,1970\n4,8507,1980\n",
    "drug_exposure.csv": "person_id,drug_concept_id,drug_exposure_start_date,drug_source_value\n"
    "1,21.0,2020-01-01,a\n2,22,2020-01-01,b\n3,22,2020-01-01,b\n4,21,2020-01-01,a\n"
    "1,31,2019-01-01,c\n2,0,2019-01-01,herbal tea\n",
    "condition_occurrence.csv": "person_id,condition_concept_id,condition_start_date\n1,41,2020-02-01\n",
    "measurement.csv": "person_id,measurement_concept_id,measurement_date,value_as_number,value_as_concept_id,"
    "unit_concept_id\n1,50,2019-05-01,12.5,0,60\n2,51,2019-05-01,,61,0\n",
    "observation_period.csv": "person_id,observation_period_start_date,observation_period_end_date\n"
    "1,2018-01-01,2021-01-01\n2,2018-01-01,2021-01-01\n3,2018-01-01,2020-02-01\n3,2020-06-01,2022-01-01\n"
    "4,2018-01-01,2021-01-01\n",
    "death.csv": "person_id,death_date\n4,2020-02-01\n",
    "drug_era.csv": "person_id,drug_concept_id,drug_era_start_date\n1,20,2010-01-01\n",
    "concept.csv": "concept_id,concept_name,concept_class_id,concept_code\n10,NSAIDs,ATC 3rd,M01\n"
    "21,celecoxib 200 MG,Clinical Drug,x\n22,diclofenac 75 MG,Clinical Drug,x\n30,warfarin,Ingredient,x\n"
    "31,warfarin 5 MG,Clinical Drug,x\n40,Bleeding,Finding,x\n41,Gastric bleed,Finding,x\n50,Hemoglobin,Lab,x\n"
    "51,Stool blood,Lab,x\n60,gram per deciliter,Unit,g/dL\n61,Positive,Answer,x\n",
    "concept_ancestor.csv": "ancestor_concept_id,descendant_concept_id\n10.0,21\n10,22\n30,31\n40,41\n41,41\n",
}


def test_omop_reader_resolves_names_descendants_ingredients_and_periods():
    [match] = search_codes(parse_records(OMOP_FILES), "nsaid")
    assert (match.code, match.patients, match.includes) == ("10", 4, ["celecoxib 200 MG", "diclofenac 75 MG"])
    design = StudyDesign(kind="exposure", exposure=["10"], outcome=["40"])
    assert get_outcomes(build_study(OMOP_FILES, design)) == {"1": "yes", "2": "no", "3": None, "4": None}
    dataset, _ = build_event_dataset(OMOP_FILES, design)
    cards = get_card_values(dataset)
    assert cards["1"] == {"age": 69, "sex": "male", "warfarin": 1, "Hemoglobin": 12.5}
    assert cards["2"] == {"age": 59, "sex": "female", "herbal tea": 1, "Stool blood: Positive": 1}
    assert [column.unit for column in dataset.schema.columns if column.label == "Hemoglobin"] == ["g/dL"]


def test_meds_reader_parses_static_codes_births_deaths_and_names():
    def build_shard(subject, sex, *extra_rows):
        rows = [(None, f"GENDER//{sex}", None), (datetime(1950 + subject, 1, 1), "MEDS_BIRTH", None)]
        rows += [(datetime(2020, 1, 1, 8), f"ICU_ADMISSION//Unit {subject}", None), *extra_rows]
        schema = {"time": pl.Datetime, "code": pl.String, "numeric_value": pl.Float32}
        return encode_parquet(pl.DataFrame(rows, schema, orient="row").with_columns(subject_id=subject))

    noon = datetime(2020, 1, 1, 12)
    input_files = {
        "data/train/0.parquet": build_shard(
            1, "F", (noon, "LAB//7//mg/dL", 0.6), (datetime(2020, 3, 1), "MEDS_DEATH", None)
        ),
        "data/tuning/0.parquet": build_shard(
            2, "M", (noon, "MEDICATION//Heparin//Administered", None), (datetime(2022, 1, 1), "LAB//7//mg/dL", 9.0)
        ),
        "metadata/codes.parquet": encode_parquet(
            pl.DataFrame({"code": ["LAB//7//mg/dL"], "description": ["Creatinine"]})
        ),
    }
    design, _ = suggest_design(parse_records(input_files))
    assert get_outcomes(build_study(input_files, design)) == {"1": "yes", "2": "no"}
    assert get_card_values(build_event_dataset(input_files, design)[0]) == {
        "1": {"age": 69, "gender": "F", "Creatinine": 0.6, "ICU admission: Unit 1": 1},
        "2": {"age": 68, "gender": "M", "Heparin": 1, "ICU admission: Unit 2": 1},
    }


def test_eicu_default_design_uses_first_day_without_discharge_columns():
    input_files = {
        "patient.csv": "patientunitstayid,uniquepid,age,hospitaldischargeoffset,hospitaldischargestatus,"
        "unitdischargelocation\n1,a,> 89,5000,Expired,Death\n2,b,50,9000,Alive,Floor\n3,b,50,600,Alive,Home\n",
        "diagnosis.csv": "diagnosisid,patientunitstayid,diagnosisoffset,diagnosisstring\n"
        "1,1,30,cardiovascular|shock|sepsis|severe\n2,2,1440,renal|kidney|renal failure\n",
        "medication.csv": "patientunitstayid,drugstartoffset,drughiclseqno,drugname,drugordercancelled\n"
        "2,-10,1820,ASPIRIN 81 MG PO,No\n1,10,2812,WARFARIN 5 MG,Yes\n",
    }
    dataset, _ = build_event_dataset(input_files, suggest_design(parse_records(input_files))[0])
    assert get_card_values(dataset) == {"1": {"age": 90, "sepsis": 1}, "2": {"age": 50, "aspirin": 1}}


def test_extraction_rejects_file_over_expansion_ratio(monkeypatch):
    monkeypatch.setattr(extraction, "EXPANSION_CHECK_BYTES", 10_000)
    with pytest.raises(LimitError, match="200 times"):
        parse_records({"events.csv.gz": gzip.compress(b"0" * 10**7)})

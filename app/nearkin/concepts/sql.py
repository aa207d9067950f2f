"""Translation of rules to SQL, and export of the tables that it queries. User text is always quoted."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing

import polars as pl

from nearkin.concepts.formatting import format_number
from nearkin.concepts.rules import Condition, Link, Rule
from nearkin.events.timelines import Timelines, gather_values
from nearkin.tables.parsing.dataset import Dataset


def _quote_literal(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def build_rule_query(rule: Rule, id_column: str, gap_days: float) -> str:
    """Return a standard SQL query over `patients` and `history` for the ids of the patients that `rule` covers."""
    patient = f"p.{_quote_identifier(id_column)}"
    clauses = []
    for index, condition in enumerate(rule.conditions):
        link = rule.get_link(index)
        if condition.is_attribute:
            clauses.append(_format_attribute_predicate(condition))
        elif link is None or index == link.first:
            source, predicates = "history a", _format_event_predicates("a", condition, gap_days)
            if link:
                source += " JOIN history b ON b.patient_id = a.patient_id"
                predicates += _format_event_predicates(
                    "b", rule.conditions[link.second], gap_days
                ) + _format_time_predicates(link)
            where_clause = "\n      AND ".join(predicates)
            clauses.append(f"{patient} IN (\n    SELECT a.patient_id FROM {source}\n    WHERE {where_clause})")
    return f"SELECT {patient} FROM patients p\nWHERE " + "\n  AND ".join(clauses)


def _format_comparison(condition: Condition) -> str:
    assert condition.limit is not None
    return f"{'<' if condition.below else '>='} {format_number(condition.limit)}"


def _format_attribute_predicate(condition: Condition) -> str:
    column, level = f"p.{_quote_identifier(condition.codes[0].kind)}", condition.codes[0].text
    if condition.limit is not None:
        return f"{column} {_format_comparison(condition)}"
    return f"{column} = {_quote_literal(level)}" if level else f"{column} IS NOT NULL"


def _format_event_predicates(table_alias: str, condition: Condition, gap_days: float) -> list[str]:
    codes = ", ".join(_quote_literal(code.text) for code in condition.codes)
    predicates = [f"{table_alias}.kind = {_quote_literal(condition.codes[0].kind)} AND {table_alias}.code IN ({codes})"]
    if condition.limit is not None:
        predicates.append(f"{table_alias}.value {_format_comparison(condition)}")
    if condition.recent:
        return [*predicates, f"{table_alias}.days_before BETWEEN {format_number(gap_days)} AND {condition.recent}"]
    return [*predicates, f"{table_alias}.days_before >= {format_number(gap_days)}"]


def _format_time_predicates(link: Link) -> list[str]:
    """Return the predicates for `link`, with the arithmetic of `NearestEvents.match_link` so that rounding agrees."""
    predicates = ["b.days_before < a.days_before"] if link.ordered else []
    if link.within:
        predicates.append(f"b.days_before BETWEEN a.days_before - {link.within} AND a.days_before + {link.within}")
    return predicates


def export_sqlite_database(dataset: Dataset, timelines: Timelines, rules: Iterable[Rule]) -> bytes:
    """Return a SQLite file with the tables `patients` and `history`, limited to the attributes and codes in `rules`."""
    codes = {code for rule in rules for code in rule.codes}
    attributes = sorted({code.kind for code in codes if code.attribute}.intersection(dataset.values.columns))
    ids = pl.Series(dataset.schema.id_column, dataset.ids)
    is_referenced = pl.Series(
        [(*code, False) in codes for code in timelines.codes.select("kind", "code").rows()], dtype=pl.Boolean
    )
    history = timelines.rows.filter(gather_values(is_referenced)).select(
        gather_values(ids, index_column="patient").alias("patient_id"),
        "days_before",
        *(gather_values(timelines.codes[name]).alias(name) for name in ("kind", "code")),
        "value",
    )
    patients = pl.DataFrame([ids, *(dataset.values[name] for name in attributes)])
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, table in (("patients", patients), ("history", history)):
            columns = (
                f"{_quote_identifier(column)} {'TEXT' if dtype == pl.String else 'DOUBLE PRECISION'}"
                for column, dtype in table.schema.items()
            )
            connection.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * table.width)})", table.iter_rows())
        connection.execute("CREATE INDEX history_by_patient ON history (patient_id, code)")
        connection.commit()
        return connection.serialize()

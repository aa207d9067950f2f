"""The Concepts tab, and the data of its charts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from nearkin.concepts.report import ConceptReport, GroupView, NetworkNode, PrecisionRecallCurve
from nearkin.services.cohorts import cohorts
from nearkin.services.concepts import features, service
from nearkin.web.charts import Series
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import render_page

router = APIRouter()

MAX_PLOTTED_RISK_RATIO = 32  # the risk ratio axis spans 1 / this value to this value


@router.get("/cohorts/{cohort_id}/concepts")
def render_concepts_page(request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Render the learned rules, groups, network and precision-recall curves."""
    status = service.get_concept_status(context, cohort_id)
    report = status.findings
    return render_page(
        request,
        "cohort/concepts.html",
        cohort=cohorts.get_summary(context, cohort_id),
        settings=cohorts.get_settings(context, cohort_id).concepts,
        learning_options=service.get_learning_options(context, cohort_id),
        concepts=status,
        has_chosen_factors=bool(cohorts.get_settings(context, cohort_id).factors.keep),
        feature_rule_ids=features.list_feature_rule_ids(context, cohort_id),
        report=report,
        hierarchy=report and _build_group_tree(report.groups),
        nodes=report and list(_iter_nodes_preorder(report.network.nodes, None)),
        curves=report and _build_curve_series(report),
        scale_risk_ratio=_scale_risk_ratio,
    )


@dataclass(frozen=True)
class GroupTreeNode:
    """A code group and its subgroups. A group with several parents is expanded only at its first occurrence."""

    group: GroupView
    children: list[GroupTreeNode]
    direct_codes: set[str]
    is_repeated: bool


def _build_group_tree(groups: list[GroupView]) -> list[GroupTreeNode]:
    group_by_id, visited_ids = {group.id: group for group in groups}, set[str]()

    def build_node(group: GroupView) -> GroupTreeNode:
        if group.id in visited_ids:
            return GroupTreeNode(group, [], set(), is_repeated=True)
        visited_ids.add(group.id)
        children = [group_by_id[child] for child in group.contains]
        direct_codes = set(group.codes).difference(*(child.codes for child in children))
        return GroupTreeNode(group, list(map(build_node, children)), direct_codes, is_repeated=False)

    nested_ids = {child for group in groups for child in group.contains}
    return [build_node(group) for group in groups if group.id not in nested_ids]


def _iter_nodes_preorder(nodes: list[NetworkNode], parent: int | None) -> Iterator[NetworkNode]:
    """Yield the descendants of `parent` in depth-first preorder, so that the arcs between rules never cross."""
    for node in nodes:
        if node.parent == parent:
            yield node
            yield from _iter_nodes_preorder(nodes, node.rule)


def _scale_risk_ratio(ratio: float) -> float:
    """Return the position of `ratio` on a log axis from 0 to 100, on which a ratio of 1 is at 50."""
    return round(50 + 50 * max(-1, min(1, math.log(ratio, MAX_PLOTTED_RISK_RATIO))), 1)


def _build_curve_series(report: ConceptReport) -> list[Series]:
    baseline = [Series("Guessing", [0, 1], [report.base_rate] * 2, "guide")] if report.base_rate else []
    return [*(_build_step_series(curve, is_dashed=index > 0) for index, curve in enumerate(report.curves)), *baseline]


def _build_step_series(curve: PrecisionRecallCurve, is_dashed: bool) -> Series:
    """Return a step curve whose area is the AUC-PR. Linear interpolation would overstate the precision."""
    recall = [edge for step in zip([0.0, *curve.recall], curve.recall, strict=False) for edge in step]
    precision = [height for height in curve.precision for _ in range(2)]
    return Series(f"{curve.name} ({curve.auc_pr:.2f})", recall, precision, "dashed" if is_dashed else "line")

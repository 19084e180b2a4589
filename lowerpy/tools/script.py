"""Run chosen rules and passes on a model, and take a model to a stage of its conversion."""

from collections import Counter
from typing import Literal, get_args

from lowerpy.errors import InvalidInput
from lowerpy.files import PathLike
from lowerpy.importers import require_unchanged
from lowerpy.ir import Model, edit
from lowerpy.passes import plan, shapes, targets
from lowerpy.passes.manager import Context, Pass, run_passes
from lowerpy.passes.rules import Rule
from lowerpy.passes.target import Target
from lowerpy.tools.convert import Shapes, as_model

Stage = Literal["imported", "lowered", "final"]


def apply(model: Model, *steps: Rule | str, target: str | Target = "onert") -> Counter[str]:
    """Run rules, and passes by name, on `model` in place and in order. Returns the changes, counted
    by rule.

    Rules that stand together share one sweep of each graph, so each sees what the others make.
    The model is verified after each step. `target` matters only to the passes that ask what it
    runs.
    """
    if not isinstance(model, Model):
        raise TypeError("apply changes a model in place; get one from lowerpy.load(path)")
    require_unchanged(model)
    context = context_for(target, None)
    plan.allow(model, context)
    passes: list[Pass] = []
    rules: list[Rule] = []
    for step in (*steps, None):
        if isinstance(step, Rule):
            rules.append(step)
            continue
        if rules:
            passes.append(Pass.of_rules(", ".join(rule.name for rule in rules), "", rules))
            rules = []
        if isinstance(step, str):
            passes.append(plan.named(step, context.target.tuning))
        elif step is not None:
            raise InvalidInput(
                f"{step!r} is neither a function marked with @rule nor the name of a pass"
            )
    records = run_passes(model, passes, context, verify_each=True)
    return sum((record.changes for record in records), Counter())


def context_for(target: str | Target | None, input_shapes: Shapes | None) -> Context:
    """That of a conversion to the format that the target reads. The default target is onert."""
    chosen = targets.get(target or targets.DEFAULTS["circle"])
    return Context(chosen, format=chosen.format, input_shapes=input_shapes)


def model_at(
    source: Model | PathLike, stage: Stage, target: str | Target | None, input_shapes: Shapes | None
) -> Model:
    """A model of our own, taken as far as `stage`.

    Only a final one has to be free of refused operators.
    """
    if stage not in get_args(Stage):
        raise InvalidInput(f"there is no stage {stage!r}: choose imported, lowered or final")
    model = as_model(source, input_shapes, lenient=stage != "final")
    if stage != "imported" or input_shapes:
        advance(model, stage, context_for(target, input_shapes))
    return model


def advance(model: Model, stage: Stage, context: Context) -> None:
    if stage == "final":
        edit.require_imported(model)
        plan.Plan(model, context).run()
    elif stage == "lowered":
        plan.Plan(model, context).run(until="lower")
    else:
        run_passes(model, [shapes.PASS], context)

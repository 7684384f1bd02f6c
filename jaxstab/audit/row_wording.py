"""What an audit says of single rows, for a reader who knows the data and not the method."""

from jaxstab.audit.findings import AuditFindings, is_slow
from jaxstab.audit.phrases import Section, counted, interval, number, percent
from jaxstab.audit.refitted import MISSES, BootstrapRefits
from jaxstab.tables import TableData

UNSTABLE = "Least stable predictions"
_OFTEN = 0.2  # of the refits


def _unstable(findings: AuditFindings) -> Section | None:
    if (found := findings.refitted) is None:
        return None
    data, frame = findings.data, found.instability
    units = "rows" if data.groups is None else "groups"
    if data.time is not None:
        units = "runs of consecutive rows"
    chosen = ", which no other beat," if len(findings.comparison) > 1 else ""
    if slow := [n for n in findings.comparison if n != found.name and is_slow(findings, n)]:
        chosen = f", the best apart from {slow[0]} (which is slow on so many rows),"
    sentences = [
        f"What if the data had been collected again? To imitate that, {found.name}{chosen} was "
        f"trained {found.fits.trials:,} more times, each on {units} drawn from the table with "
        f"replacement (the {'block ' * (data.time is not None)}bootstrap).",
        *_scope(found, data),
    ]
    shown = percent if data.classes else number
    if not data.classes:
        what = f"predicted {data.target!r}"
        sentences.append(f"A row's {what} then moves by {number(frame.mape.mean())} on average.")
    else:
        flips = (
            f"For {(frame.cii >= _OFTEN).sum():,} of {len(frame):,} rows, at least one model in "
            "five names another class than the model of the whole table does."
        )
        if found.decides:
            return _unstable_decisions(found, data, [*sentences, flips])
        what = "probability of the likeliest class"
        if len(data.classes) == 2:
            what = f"probability that {data.target} is {data.classes[1]!r}"
        sentences.append(
            f"A row's {what} then moves by {number(100 * frame.mape.mean())} percentage points on "
            f"average. {flips}"
        )
    rows, classes = [], data.classes or ()
    for row, _ in found.unstable:
        own = frame.loc[row]
        named = f" for {own['class']}" if classes else ""
        cells = [shown(own.prediction) + named, f"{shown(own.low)} to {shown(own.high)}"]
        rows.append([str(data.lines[row]), _label(data, row), *cells])
        rows[-1] += [percent(own.cii)] if data.classes else []
    if rows:
        line, _, prediction, span, *_ = rows[0]
        if len(classes) == 2:  # `what` has named the class
            prediction = prediction.partition(" for ")[0]
        sentences.append(
            f"The least stable is line {line}: its {what} is {prediction}, and could as well have "
            f"been anywhere from {span}. Put little weight on such a prediction."
        )
    header = ["line", data.target, "prediction", "range of 95% of the models"]
    header += ["name another class"] if data.classes else []
    return Section(UNSTABLE, sentences, header if rows else (), rows)


def _unstable_decisions(found: BootstrapRefits, data: TableData, sentences: list[str]) -> Section:
    rows, classes = [], data.classes or ()
    for row, _ in found.unstable:
        own = found.instability.loc[row]
        decided = classes[int(own.prediction)] if len(classes) == 2 else str(own["class"])
        rows.append([str(data.lines[row]), _label(data, row), decided, percent(own.cii)])
    header = ["line", data.target, "decision", "name another class"]
    return Section(UNSTABLE, sentences, header if rows else (), rows)


def _scope(found: BootstrapRefits, data: TableData) -> list[str]:
    sentences, which = [], "random rows" if data.time is None else "of the latest rows"
    if found.trained_on < len(data.y):
        sentences.append(
            f"To save time, {found.trained_on:,} {which} stood for the table, so a model of "
            f"all {len(data.y):,} would be steadier than this."
        )
    if len(found.instability) < len(data.y):
        sentences.append(f"Only {len(found.instability):,} {which} were looked at.")
    return sentences


def _mislabelled(findings: AuditFindings) -> Section | None:
    if (found := findings.refitted) is None:
        return None
    data = findings.data
    if data.time is not None:  # a model that lacks a row has seen its neighbours
        return None
    if found.decides:
        why = f"No row was judged, since {found.name} gives no probabilities. For that, audit "
        return Section("Possibly mislabelled rows", [why + "a learner that does, such as linear."])
    if data.classes:
        rule = (
            "they expect another class, and give the recorded one under a quarter of the "
            "probability that they give other rows with that label"
        )
        header = ["they expect", "probability of the recorded label", "usual for that label"]
    else:
        rule = f"they miss its {data.target!r} by over {MISSES} times their usual miss"
        header = ["they expect", "usual miss"]
    sentences = [
        f"Each row was judged by those models that had not seen it. It stands out if {rule}."
    ]
    if found.unjudged:
        sentences.append(f"{counted(found.unjudged, 'row')} could not be judged: all had seen it.")
    rows = []
    for row, said, expected, usual in found.suspects:
        cells = [number(said.value), number(usual)]
        if data.classes and expected is not None:
            cells = [data.classes[expected], percent(said.value), percent(usual)]
        rows.append([str(data.lines[row]), _label(data, row), *cells])
    if not rows:
        return Section("Possibly mislabelled rows", [*sentences, "No row stands out."])
    worst = f"; these are the {len(rows)} most doubtful" if found.suspected > len(rows) else ""
    sentences.append(
        f"{counted(found.suspected, 'row stands', 'rows stand')} out{worst}. Check them against "
        "the original records. Some will just be unusual cases that were recorded rightly, so do "
        "not change or remove a row on this evidence alone."
    )
    return Section("Possibly mislabelled rows", sentences, ["line", data.target, *header], rows)


def _influential(findings: AuditFindings) -> Section | None:
    data, rows = findings.data, []
    sentences = [
        "Each learner was trained on the table, and again without one row. The change is how far "
        "its predictions at the other rows then move on average. If the rise in their error is "
        "far below 0, they do better without the row, which may hold a wrong or missing entry. "
        "Lines are counted as in the file."
    ]
    for name, each in findings.influential.items():
        tried, trained, found = len(each.found.rows), len(each.trained_on), each.found
        scope = "every row was tried"
        if tried < len(data.y):
            scope = f"the {tried:,} rows that move a linear fit most were tried"
        if trained < len(data.y):
            scope = f"{tried:,} rows were tried, training on {trained:,}: those that move a "
            scope += "linear fit most, and random others"
        seeds = f", each with {found.trials} seeds" if found.trials > 1 else ""
        sentences.append(f"For {name}, {scope}{seeds}.")
        if each.replaced:
            sentences.append(
                f"With a row less, {name} makes other random choices, which would hide the row's "
                "effect. So each row was replaced by a random other one."
            )
        if not each.top():
            most = found.estimate(found.ranking()[0]).value
            tied = f"the most that one changes is {number(most)}, and many do that"
            sentences.append(
                f"No row stands out for {name}: "
                f"{tied if most > each.rounding else 'none changes its predictions'}."
            )
        for row, change, risk in each.top():
            rows.append(
                [name, str(data.lines[row]), _label(data, row), interval(change), interval(risk)]
            )
    header = ["learner", "line", data.target, "change", "rise in squared error"]
    if not findings.influential:
        return None
    return Section("Most influential rows", sentences, header if rows else (), rows)


def _label(data: TableData, row: int) -> str:
    return data.classes[int(data.y[row])] if data.classes else f"{data.y[row]:.10g}"


PARTS = (_unstable, _mislabelled, _influential)

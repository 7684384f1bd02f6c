"""The one way in, from what a user gives to what a trial runs on.

- `rows` makes a `Table` of any form of rows, and gives new rows the training table's form.
- `columns` matches a frame to the training columns, by name and encoding.
- `shift` holds the test rows of a measure that has its own.
- `choices` codes the labels, and picks the loss, the intercept and the precision.
- `precision` says what float32 would lose.
- `validation` and `padding` refuse what would give a wrong number, and give the notes.

`Experiment.__init__` calls them in turn, so every question has passed through them. `padding` must
fit, and so waits until a question is asked.
"""

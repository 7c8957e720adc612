package experiment

import "slices"

// Omit takes a top-level setting, and its axis, out of an experiment whose
// cases are not expanded. A variable that nothing else can read goes with it.
func (e *Experiment) Omit(key string) {
	variable := ""
	e.top.settings = slices.DeleteFunc(e.top.settings, func(s setting[Case]) bool {
		if s.path == key {
			variable = followed(s.value)
		}
		return s.path == key
	})
	e.Axes = slices.DeleteFunc(e.Axes, func(a Axis) bool { return a.Key == key })
	if e.Compare == key {
		e.Compare = ""
	}
	read := slices.ContainsFunc(append([]*table{e.top}, e.tables...), func(t *table) bool {
		return len(t.steps) > 0 || slices.ContainsFunc(t.settings, func(s setting[Case]) bool {
			return slices.ContainsFunc(s.value.values(), func(v *node) bool { return followed(v) == variable })
		})
	})
	if variable != "" && !read && e.Measure.Command.Run == "" {
		e.Omit("vars." + variable)
	}
}

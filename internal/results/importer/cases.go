package importer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/results"
)

// arrange fills in the manifest's cases, axes and baselines, and numbers the trials.
func arrange(m *results.Manifest, runs []*run, baseline string) ([]*results.Trial, error) {
	variants, several := map[string]string{}, map[string]bool{}
	for _, r := range runs {
		if r.Error == "" {
			if v, ok := variants[r.src.name]; ok && v != r.kind() {
				several[r.src.name] = true
			}
			variants[r.src.name] = r.kind()
		}
	}
	var cases lists.Groups[string, *run]
	kinds := map[string]string{}
	for _, r := range runs {
		r.Case = r.src.name
		if several[r.Case] && r.Error == "" {
			r.Case += " " + r.kind()
		}
		cases.Add(r.Case, r)
		if r.Error == "" {
			test, _, _ := strings.Cut(r.variant, " to ")
			if !strings.HasPrefix(test, "netperf") && !strings.HasPrefix(test, "iperf3") {
				test = ""
			}
			kinds[r.Case] = fmt.Sprint(r.Metrics[0].Name, r.Metrics[0].Unit, test)
		}
	}
	var trials []*results.Trial
	for _, name := range cases.Keys {
		round := 0
		for _, r := range cases.Of[name] {
			round = max(round+1, r.src.number)
			r.Round = round
			trials = append(trials, &r.Trial)
		}
		m.Rounds = max(m.Rounds, len(cases.Of[name]))
	}
	layOut(m, cases.Keys)
	return trials, setBaselines(m, kinds, baseline)
}

// kind tells apart runs that are not replicates of each other.
func (r *run) kind() string {
	if r.variant != "" {
		return r.variant
	}
	return r.Metrics[0].Name
}

// layOut makes axes of the names' parts, as in IMAGE.CONFIG.TRAFFIC, where the
// cases fill most of their product. Otherwise the names are the one axis.
func layOut(m *results.Manifest, names []string) {
	table := make([][]string, len(names))
	for i, name := range names {
		table[i] = strings.Split(name, ".")
		if dir, rest, ok := cutFolder(name); ok {
			table[i] = append([]string{dir}, strings.Split(rest, ".")...)
		}
	}
	var columns []int
	if !slices.ContainsFunc(table, func(parts []string) bool { return len(parts) != len(table[0]) }) {
		product := 1.0
		for c := range table[0] {
			if n := len(distinct(table, c)); n > 1 {
				columns = append(columns, c)
				product *= float64(n)
			}
		}
		if product >= 2*float64(len(names)) || slices.ContainsFunc(names, isVersion) {
			columns = nil
		}
	}
	whole := columns == nil
	if whole {
		for i, name := range names {
			table[i] = []string{name}
		}
		columns = []int{0}
	}
	for _, name := range names {
		m.Cases = append(m.Cases, results.Case{Name: name, Settings: map[string]any{}})
	}
	if len(names) == 1 {
		return
	}
	for _, c := range columns {
		texts := distinct(table, c)
		key, value := axisOf(texts)
		switch {
		case key != "":
		case whole || len(table[0]) == 1:
			key = "case"
		case c == 0 && strings.Contains(names[0], "/"):
			key = "folder"
		default:
			key = "config"
		}
		if m.Cases[0].Settings[key] != nil {
			key += strconv.Itoa(c + 1)
		}
		axis := results.Axis{Key: key}
		for _, text := range texts {
			axis.Values = append(axis.Values, value(text))
		}
		for i := range m.Cases {
			m.Cases[i].Settings[key] = value(table[i][c])
		}
		m.Axes = append(m.Axes, axis)
		if m.Compare == "" || m.Compare == "traffic.ip" {
			m.Compare = key
		}
	}
}

func cutFolder(name string) (dir, rest string, ok bool) {
	i := strings.LastIndexByte(name, '/')
	return name[:max(i, 0)], name[i+1:], i >= 0
}

// isVersion reports whether a name has a dot inside a version, as "linux-6.12" does.
func isVersion(name string) bool {
	_, name, _ = cutFolder(name)
	parts := strings.Split(name, ".")
	for i, part := range parts[1:] {
		if digits := len(parts[i]) - len(strings.TrimRight(parts[i], "0123456789")); digits > 0 && digits < 3 && leadingDigits(part) > 0 {
			return true
		}
	}
	return false
}

func leadingDigits(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }

func distinct(table [][]string, column int) []string {
	var rows lists.Groups[string, int]
	for i, parts := range table {
		rows.Add(parts[column], i)
	}
	return rows.Keys
}

// axisOf returns the key that an axis's values suggest, if any, and their type.
func axisOf(texts []string) (key string, value func(string) any) {
	all := func(is func(string) bool) bool {
		return !slices.ContainsFunc(texts, func(s string) bool { return !is(s) })
	}
	asText := func(s string) any { return s }
	switch {
	case all(func(s string) bool { return s == "inet4" || s == "inet6" }):
		return "traffic.ip", func(s string) any { return int64(s[4] - '0') }
	case all(func(s string) bool { n := leadingDigits(strings.TrimLeft(s, "rn")); return n == 5 || n == 6 }):
		return "revision", asText
	case all(func(s string) bool { n, err := strconv.Atoi(s); return err == nil && strconv.Itoa(n) == s }):
		return "", func(s string) any { n, _ := strconv.ParseInt(s, 10, 64); return n }
	}
	return "", asText
}

// setBaselines compares each case with the first of its kind that has the same
// other settings, or with the one that the user chose.
func setBaselines(m *results.Manifest, kinds map[string]string, chosen string) error {
	if chosen != "" && !chooseAxis(m, chosen) {
		return fault.Inputf("--baseline %s: no such case; the first is %q", chosen, m.Cases[0].Name)
	}
	byName := slices.ContainsFunc(m.Cases, func(c results.Case) bool { return c.Name == chosen })
	group := func(c results.Case) string {
		key := kinds[c.Name]
		for _, axis := range m.Axes {
			if axis.Key != m.Compare && !byName {
				key += fmt.Sprint("\x00", c.Settings[axis.Key])
			}
		}
		return key
	}
	bases := map[string]string{}
	for _, c := range m.Cases {
		wanted := chosen == "" || c.Name == chosen || !byName && fmt.Sprint(c.Settings[m.Compare]) == chosen
		if key := group(c); wanted && kinds[c.Name] != "" && bases[key] == "" {
			bases[key] = c.Name
		}
	}
	if chosen != "" && len(bases) == 0 {
		return fault.Inputf("--baseline %s: that case has no samples; choose another", chosen)
	}
	for i, c := range m.Cases {
		if base := bases[group(c)]; base != c.Name {
			m.Cases[i].Baseline = base
		}
	}
	return nil
}

// chooseAxis compares along the axis that has the value, and reports whether the
// text is such a value or the name of a case.
func chooseAxis(m *results.Manifest, text string) bool {
	for _, axis := range m.Axes {
		if slices.ContainsFunc(axis.Values, func(v any) bool { return fmt.Sprint(v) == text }) {
			m.Compare = axis.Key
			return true
		}
	}
	return slices.ContainsFunc(m.Cases, func(c results.Case) bool { return c.Name == text })
}

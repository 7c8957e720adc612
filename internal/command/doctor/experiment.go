package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/experiment"
)

// choice is a piece of advice as a list in an experiment.
type choice struct {
	table    string   // "sysctl", "boot" or "nic"
	names    []string // the settings, which move together
	together string   // names the variable that several settings follow
	values   []any    // today's, and the advised one
}

// untouched is the value of nic.cpus that leaves the interrupts where they are.
const untouched = ""

func sysctl(name string, values ...any) choice {
	return choice{table: "sysctl", names: []string{name}, values: values}
}

func boot(name string, values ...any) choice {
	return choice{table: "boot", names: []string{name}, values: values}
}

func nic(name string, values ...any) choice {
	return choice{table: "nic", names: []string{name}, values: values}
}

// maxLists keeps the product of the lists within what 'twice run' accepts.
const maxLists = 12

const experimentHead = `# Tests the advice of 'twice doctor'. In each list the first value is today's.
#
#     twice tune FILE --lab LAB    finds the changes that help
#     twice run FILE --lab LAB     measures every combination, of which there are %d

title = "Does the doctor's advice help?"
`

// Experiment returns an experiment file with a list for each piece of advice
// that a setting can express, the gravest first. The others become comments.
// It offers to turn CPU mitigations off only if asked.
func (r *Report) Experiment(mitigations bool) (text string, testable bool) {
	var (
		tables    lists.Groups[string, string] // of lines
		seen      = map[string]bool{}
		byHand    []string
		listCount int
	)
	findings := slices.Clone(r.Findings)
	slices.SortStableFunc(findings, gravestFirst)
	for _, f := range findings {
		if f.Severity == Unknown || f.Code == "mitigations" && !mitigations {
			continue
		}
		table := "host." + quote(f.Host)
		if f.Host == experiment.DUT || len(r.Hosts) == 1 && forwards(f.Host) {
			table = experiment.DUT
		}
		if f.choices == nil {
			byHand = append(byHand, comment(fmt.Sprintf("%s, %s: %s", f.Host, f.Code, f.Fix)))
		}
		for i, c := range f.choices {
			// A nic setting is for all of a host's ports, so the first port speaks for them.
			id := table + c.table + c.names[0]
			if seen[id] {
				continue
			}
			seen[id] = true
			if i == 0 {
				summary, _, _ := strings.Cut(f.Message, ". ")
				tables.Add(table, comment(summary+"."))
			}
			off := ""
			listCount++
			if listCount > maxLists {
				off = "# "
			}
			value := list(c.values)
			if len(c.names) > 1 {
				name := c.together
				if seen[name] {
					name += "_" + strconv.Itoa(listCount)
				}
				seen[name] = true
				tables.Add("vars", off+name+" = "+value)
				value = "{ var = " + quote(name) + " }"
			}
			for _, name := range c.names {
				if c.table != "nic" {
					name = quote(name)
				}
				tables.Add(table, off+c.table+"."+name+" = "+value)
			}
		}
	}
	text = fmt.Sprintf(experimentHead, 1<<min(listCount, maxLists))
	if listCount > maxLists {
		text += "\n# Some lists are comments, as 'twice run' would refuse so many cases. 'twice tune' takes them all.\n"
	}
	for _, table := range tables.Keys {
		text += "\n[" + table + "]\n" + strings.Join(tables.Of[table], "\n") + "\n"
	}
	if byHand != nil {
		text += "\n# No setting expresses these, so see to them first:\n" + strings.Join(byHand, "\n") + "\n"
	}
	return text, listCount > 0
}

func comment(text string) string {
	return "# " + strings.ReplaceAll(wording.PrintableLines(text), "\n", "\n#     ")
}

// quote writes a TOML string.
func quote(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(wording.PrintableLines(s)) + `"`
}

func list(values []any) string {
	words := make([]string, len(values))
	for i, v := range values {
		words[i] = fmt.Sprint(v)
		if s, ok := v.(string); ok {
			words[i] = quote(s)
		}
	}
	return "[" + strings.Join(words, ", ") + "]"
}

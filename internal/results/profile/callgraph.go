package profile

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	callgraphHeader = regexp.MustCompile(`^@ +(\S+) +\[(\d{1,18}) samples\]$`)
	callgraphNode   = regexp.MustCompile(`^(\s*)[\d.,]+% +\[(\d{1,18})\]\s+(\S.*)$`)
)

// readCallgraph reads the output of pmcstat -G. Each top-level entry is a
// function with its own samples, and each deeper line is a caller. Samples that
// no caller accounts for are stacks that end there.
func (f *File) readCallgraph(lines []string) error {
	type node struct {
		indent int
		left   float64 // samples that no caller has claimed yet
	}
	var (
		open     []node
		names    []string
		keep     = true
		expanded int
	)
	closeTo := func(indent int) {
		for n := len(open); n > 0 && open[n-1].indent >= indent; n-- {
			if left := open[n-1].left; left > 0 && expanded <= maxExpanded {
				expanded += textSize(names)
				f.addLeafFirst(names, left)
			}
			open, names = open[:n-1], names[:n-1]
		}
	}
	for i, line := range lines {
		text := strings.TrimSpace(line)
		if m := callgraphHeader.FindStringSubmatch(text); m != nil {
			closeTo(0)
			keep = f.wants(m[1])
			if keep {
				declared, _ := strconv.ParseFloat(m[2], 64)
				f.Declared += declared
			}
			continue
		}
		if text == "CONVERSION STATISTICS:" || text == "" || text[0] == '#' || !keep {
			continue
		}
		m := callgraphNode.FindStringSubmatch(line)
		if m == nil {
			if f.Entries == 0 && len(f.Events) == 0 {
				continue // pmcstat's warnings, or the command that was typed
			}
			if err := f.badLine(lines, i, `a line of pmcstat -G, as in "12.50%  [274]  ip_input"`); err != nil {
				return err
			}
			break
		}
		closeTo(len(m[1]))
		samples, _ := strconv.ParseFloat(m[2], 64)
		switch n := len(open); {
		case n == 0:
			f.Entries++
		case n >= MaxDepth:
			return f.tooDeep(i)
		default:
			samples = min(samples, open[n-1].left)
			open[n-1].left -= samples
		}
		name, _, _ := strings.Cut(m[3], " @")
		open = append(open, node{len(m[1]), samples})
		names = append(names, withoutOffset(name))
	}
	closeTo(0)
	if expanded > maxExpanded {
		return f.tooLarge()
	}
	if total := f.Stacks.Total(); f.Declared > 0 && total != f.Declared {
		f.warnf("declares %.0f samples but holds %.0f", f.Declared, total)
	}
	return nil
}

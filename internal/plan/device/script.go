package device

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/shell"
)

// library is what every change's script may use. Its statuses are the Status
// constants. Its echo leaves backslashes alone, which that of dash does not.
const library = `set -e
export LC_ALL=C
nl='
'
echo() { printf '%s\n' "$*"; }
absent() { printf '%s\n' "$*" >&2; exit 90; }
denied() { printf '%s\n' "$*" >&2; exit 91; }
refuse() { printf '%s\n' "$*" >&2; exit 92; }
quote() { printf "'%s'" "$(printf '%s\n' "$1" | sed "s/'/'\\\\''/g")"; }
feed() { printf "%s <<'END_OF_SAVED_TEXT'\n%s\nEND_OF_SAVED_TEXT\n" "$2" "$1"; }
`

// need is a script that stops unless the programs exist.
func need(programs ...string) string {
	var b strings.Builder
	for _, name := range programs {
		fmt.Fprintf(&b, "command -v %s >/dev/null || { echo %s >&2; exit %d; }\n",
			name, shell.Quote(toolNamed(name).Lacking()), StatusNoTool)
	}
	return b.String()
}

// Standalone returns the Script of a Command with all that it needs to run.
func (c Change) Standalone() string { return library + c.Script }

// runners defines outside and inside, which run a script on the host, and in its jail if it has one.
func runners(system string) string {
	return "set +e\nlibrary=" + shell.Quote(library) + "\n" + systemNamed(system).findJail() +
		`outside() ( eval "$library$1" )
inside() { if [ -n "$enter" ]; then $enter sh -c "$library$1"; else outside "$1"; fi; }
`
}

// A batch prints for each change: recordMark, stdout, statusMark, and then its
// status, whether it ran in the jail, and its stderr.
const (
	recordMark = "\036twice\036"
	statusMark = "\037twice\037"
	stepper    = `step() {
	printf '\036twice\036'
	{ said=$("$1" "$3" 2>&1 >&3); } 3>&1
	status=$? place=host
	[ "$1" = outside ] || [ -z "$enter" ] || place=jail
	printf '\037twice\037%s %s %s' "$status" "$place" "$said"
	case $2:$status in *:0 | may:90 | may:91 | may:127) ;; *) exit 0 ;; esac
}
`
)

// spelling is a change in sh.
type spelling struct {
	save, do string // save prints the commands that restore the present state
	stdin    []byte // for do
}

func spell(s system, c Change) spelling {
	switch {
	case c.Kind == Command && c.Argv != nil:
		return spelling{need(c.Argv[0]) + c.Save, need(c.Argv[0]) + shell.Join(c.Argv...), c.Stdin}
	case c.Kind == Command:
		return spelling{c.Save, c.Script, c.Stdin}
	case c.Kind == Forget:
		return spellForget(s, c)
	}
	return s.spell(c)
}

// Batch is changes that take one script to save and one to make.
type Batch struct {
	System  string
	Changes []Change
}

// Batches cuts changes into the fewest batches. All that a batch changes is
// saved before any of it changes.
func Batches(system string, changes []Change) []Batch {
	const most = 64 // keeps a script far below the size of one argument
	var batches []Batch
	for len(changes) > 0 {
		n := 1
		for ; n < min(len(changes), most); n++ {
			last, next := changes[n-1], changes[n]
			if last.Reveals || last.Stdin != nil || last.Kind == Routes || last.Lasting != next.Lasting ||
				last.Kind == FastPath || next.Kind == FastPath {
				break
			}
		}
		batches = append(batches, Batch{system, changes[:n]})
		changes = changes[n:]
	}
	return batches
}

func (b Batch) script(part func(spelling) (string, []byte)) (script string, stdin []byte) {
	var s strings.Builder
	s.WriteString(runners(b.System) + stepper)
	for _, c := range b.Changes {
		where, tolerance, redirect := "inside", "must", " </dev/null"
		if c.Outside {
			where = "outside"
		}
		if c.Tolerates(StatusAbsent) {
			tolerance = "may"
		}
		text, input := part(spell(systemNamed(b.System), c))
		if input != nil {
			stdin, redirect = input, ""
		}
		fmt.Fprintf(&s, "step %s %s %s%s\n", where, tolerance, shell.Quote(text), redirect)
	}
	return s.String(), stdin
}

// Save returns a script that changes nothing. Its output is for Read, and then for Undo.
func (b Batch) Save() string {
	script, _ := b.script(func(s spelling) (string, []byte) { return s.save, nil })
	return script
}

// Do returns the script that makes the changes, and its input. Its output is for Read.
func (b Batch) Do() (script string, stdin []byte) {
	return b.script(func(s spelling) (string, []byte) { return s.do, s.stdin })
}

// Step is how the script of one change ended.
type Step struct {
	Failure // with status 0 for a success
	Stdout  string
	Jailed  bool
}

// Read splits the output of Save or Do. It has a Step for each change up to
// the first whose failure is not tolerated.
func (b Batch) Read(output []byte) ([]Step, error) {
	var steps []Step
	for i, record := range strings.Split(string(output), recordMark)[1:] {
		stdout, rest, _ := strings.Cut(record, statusMark)
		fields := strings.SplitN(rest, " ", 3)
		status, err := strconv.Atoi(fields[0])
		if err != nil || len(fields) < 3 || i >= len(b.Changes) {
			break
		}
		step := Step{Failure{i, status, fields[2]}, stdout, fields[1] == "jail"}
		if strings.TrimSpace(step.Message) == "" {
			step.Message = stdout
		}
		steps = append(steps, step)
		if i == len(b.Changes)-1 || status != 0 && !b.Changes[i].Tolerates(status) {
			return steps, nil
		}
	}
	return nil, fmt.Errorf("the script that should %s broke off", b.Changes[min(len(steps), len(b.Changes)-1)])
}

// Undo returns the script that restores what Save saw, or "" if nothing needs
// it. It also suits a batch that was made in part, or not at all. It goes on
// after a failure, and reports one at its end.
func (b Batch) Undo(saved []Step) string {
	var s strings.Builder
	for _, step := range slices.Backward(saved) {
		if step.Status != 0 || strings.TrimSpace(step.Stdout) == "" {
			continue
		}
		if step.Jailed { // what was true in the jail must never be restored on the host
			s.WriteString(`[ -z "$enter" ] || inside `)
		} else {
			s.WriteString("outside ")
		}
		fmt.Fprintf(&s, "%s\n[ $? = 0 ] || failed=1\n", shell.Quote(step.Stdout))
	}
	if s.Len() == 0 {
		return ""
	}
	return runners(b.System) + "failed=0\n" + s.String() + "exit $failed\n"
}

// assign returns a line that sets variables, given as pairs of name and value.
func assign(pairs ...any) string {
	var words []string
	for pair := range slices.Chunk(pairs, 2) {
		words = append(words, fmt.Sprintf("%s=%s", pair[0], shell.Quote(fmt.Sprint(pair[1]))))
	}
	return strings.Join(words, " ") + "\n"
}

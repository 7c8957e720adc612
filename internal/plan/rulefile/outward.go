package rulefile

import (
	"regexp"
	"strings"
)

var (
	audited  = regexp.MustCompile(`\blevel[\s\\]+"?audit\b`)
	modprobe = regexp.MustCompile(`^(-[46nvxf]*M|--modp)`)
	remark   = regexp.MustCompile(`#.*|(prefix|comment)\s+"[^"]*"`)
)

// Outward returns the first line that would reach beyond a network namespace, and what it does there.
func (f *File) Outward() (at Place, does string) {
	const audits = "writes to the machine's audit log"
	if f.Language != IPTables {
		onlyNewlines := func(text string) string { return strings.Repeat("\n", strings.Count(text, "\n")) }
		bare := remark.ReplaceAllStringFunc(string(f.Text), onlyNewlines)
		if found := audited.FindStringIndex(bare); found != nil {
			return f.Locate(1 + strings.Count(bare[:found[0]], "\n")), audits
		}
		return Place{}, ""
	}
	targets := map[string]string{"AUDIT": audits, "LED": "drives the machine's lights", "IDLETIMER": "sets a timer of the machine's"}
	for l := range iptLines(string(f.Text)) {
		for i := range l.args {
			does = targets[strings.TrimPrefix(arg(l.args, i), "-j")]
			if modprobe.MatchString(arg(l.args, i)) {
				does = "names a program to run"
			}
			if does != "" {
				return f.Locate(l.number), does
			}
		}
	}
	return Place{}, ""
}

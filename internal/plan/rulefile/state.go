package rulefile

import "regexp"

var (
	quoted = regexp.MustCompile(`"[^"]*"?`)
	// A variable or a named map may hold the state too, and hardly does without it.
	testsEstablished = regexp.MustCompile(`(?i)(\bct state|--(ct)?state)\b(.*\bestablished\b|( !=| ==| vmap)? [$@])`)
	localHook        = regexp.MustCompile(`\bhook (input|output)\b`)
)

// Established returns the first rule that tests for established connections,
// outside the chains that only the host's own packets meet.
func (f *File) Established() (rule Place, found bool) {
	for _, c := range f.Chains {
		if localHook.MatchString(c.Hook) || f.Language == IPTables && among(c.Name, "INPUT", "OUTPUT") {
			continue
		}
		for _, rule := range c.Rules {
			if testsEstablished.MatchString(quoted.ReplaceAllString(rule.Text, "")) {
				return rule, true
			}
		}
	}
	return Place{}, false
}

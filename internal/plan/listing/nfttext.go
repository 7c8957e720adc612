package listing

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	handled    = regexp.MustCompile(`^\t\t(\S.*) # handle (\d+)$`)
	devices    = regexp.MustCompile(`^\t\ttype .* devices? (.*) priority `)
	deviceName = regexp.MustCompile(`[^\s"{},=]+`)

	quoted = regexp.MustCompile(`"[^"]*"`)
	inMap  = regexp.MustCompile(`: (accept|drop|return|(jump|goto) [^\s,]+)`)
)

// A printed rule is one in nft's text.
type printed struct {
	chain  ChainID
	handle string
	text   string // up to any chain without a name
	inner  string // that chain's rules
}

// readText returns the rules of "nft -a list ruleset". It shows each chain's
// devices to hook, as older versions of nft leave those out of their JSON.
func readText(text string, hook func(id ChainID, devices []string)) (rules []printed) {
	var r printed
	depth := 0
	for line := range strings.SplitSeq(text, "\n") {
		words := strings.Fields(line)
		opens := strings.HasSuffix(line, "jump {") || strings.HasSuffix(line, "goto {")
		if depth > 0 && len(words) > 0 && words[0] == "}" {
			depth--
		}
		m := handled.FindStringSubmatch(line)
		switch {
		case depth > 0:
			r.inner += line + "\n"
		case opens:
			r.text = strings.TrimSpace(line)
		case m != nil:
			r.handle, r.text = m[2], cmp.Or(r.text, m[1])
			rules = append(rules, r)
			r = printed{chain: r.chain}
		case devices.MatchString(line):
			hook(r.chain, deviceName.FindAllString(devices.FindStringSubmatch(line)[1], -1))
		case strings.HasPrefix(line, "table ") && len(words) > 2:
			r.chain.Family, r.chain.Table = words[1], words[2]
		case strings.HasPrefix(line, "\tchain ") && len(words) > 1:
			r.chain.Name = words[1]
		}
		if opens {
			depth++
		}
	}
	return rules
}

// innerName is that of the copy of the chain in a rule.
func innerName(handle string) string { return "twice_inner_" + handle }

// Unnest returns commands that give each chain without a name a copy with one, as nft's JSON
// leaves the rules of those out. A listing needs that until Unnest returns "".
func Unnest(asText string) (commands string) {
	rules, copied := readText(asText, func(ChainID, []string) {}), map[ChainID]bool{}
	for _, r := range rules {
		copied[r.chain] = true
	}
	for _, r := range rules {
		if id := (ChainID{r.chain.Family, r.chain.Table, innerName(r.handle)}); strings.TrimSpace(r.inner) != "" && !copied[id] {
			commands += fmt.Sprintf("table %s %s {\nchain %s {\n%s}\n}\n", id.Family, id.Table, id.Name, r.inner)
		}
	}
	return commands
}

// undecided returns a rule's text up to the first of its statements that would end a packet's way.
func undecided(text string, statements []any) string {
	if text == "" || strings.Contains(text, "vmap @") || strings.Contains(text, "meter ") {
		return ""
	}
	text = inMap.ReplaceAllString(text, ": continue")
	masked := quoted.ReplaceAllStringFunc(text, func(q string) string { return strings.Repeat("_", len(q)) })
	for _, statement := range statements {
		tag, _ := tagged(statement)
		if inline, ok := statement.(string); ok {
			tag, _, _ = strings.Cut(inline, " ")
		}
		ends := verbs[tag] >= Accept || slices.Contains([]string{"snat", "dnat", "masquerade", "dup", "flow"}, tag)
		if at := strings.LastIndex(" "+masked+" ", " "+tag+" "); ends && at >= 0 {
			return " " + text[:at] + "continue"
		}
	}
	return " " + text
}

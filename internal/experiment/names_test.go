package experiment

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func describeCases(e *Experiment) string {
	var all []string
	for _, c := range e.Cases {
		all = append(all, fmt.Sprintf("%s %s %#v", c.Name, c.Vars["v"], c.Settings["vars.v"]))
	}
	return strings.Join(all, ", ")
}

// Each case is its name, what its steps get, and what the results record.
func TestNumbersStayAsTyped(t *testing.T) {
	for list, want := range map[string]string{
		"[6.1, 6.10, 6.12]":  `v=6.1 6.1 "6.1", v=6.10 6.10 "6.10", v=6.12 6.12 "6.12"`,
		"[0.10, 1.0]":        "v=0.10 0.10 0.1, v=1.0 1.0 1",
		"[1e3, 0x10, 1_000]": "v=1e3 1000 1000, v=0x10 16 16, v=1_000 1000 1000",
	} {
		if got := describeCases(mustParse(t, "vars.v = "+list)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	e := mustParse(t, "[[case]]\nname = 'a'\nvars.v = [6.1, 6.10]\n[[case]]\nname = 'b'\nvars.v = [6.10]\ndut.boot.x = { var = 'v' }")
	if c := e.Cases[2]; c.Baseline != "a v=6.10" || c.Tuning[DUT].Boot["x"] != "6.10" {
		t.Errorf("the baseline is %q, and the tuning %v", c.Baseline, c.Tuning)
	}
}

func TestTheFirstReleasesNamesCanBeHadAgain(t *testing.T) {
	long := strings.Repeat("x", 200)
	e, err := ParseUntyped("x.toml", ".", []byte("vars.v = [6.1, 6.10, 1e3, '"+long+"']"))
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("v=6.1 6.1 6.1, v=6.1#2 6.1 6.1, v=1000 1000 1000, v=%s %[1]s %[1]q", long)
	if got := describeCases(e); got != want {
		t.Error(got)
	}
}

func TestLongNamesAreShortenedAndStayDistinct(t *testing.T) {
	dir, pad := filepath.Join(t.TempDir(), strings.Repeat("deep", 10)), strings.Repeat("é", 100)
	if err := os.Rename(folder(t), dir); err != nil {
		t.Fatal(err)
	}
	e := mustParse(t, fmt.Sprintf("dut.ruleset = ['%s/today.nft', '%[1]s/proposed.nft']", dir))
	if name := e.Cases[1].Name; name != "ruleset=proposed.nft" {
		t.Error(name)
	}
	// Parse refuses two cases of one name.
	for text, most := range map[string]int{
		fmt.Sprintf("vars.v = ['%sa%[1]s', '%[1]sb%[1]s', '%[1]sb%[1]s']", pad):                   60,
		repeated("vars.a%d = [1]\n", 50) + "vars.v = [1, 2]\n" + repeated("vars.b%d = [1]\n", 50): 175,
	} {
		for _, c := range mustParse(t, text).Cases {
			if len([]rune(c.Name)) > most {
				t.Errorf("too long: %s", c.Name)
			}
		}
	}
}

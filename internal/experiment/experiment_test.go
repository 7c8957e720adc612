package experiment

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"twice/internal/base/fault"
	"twice/internal/testenv/fuzz"
)

// folder holds the files that the examples name.
func folder(t testing.TB) string {
	dir := t.TempDir()
	for _, name := range []string{"today.nft", "proposed.nft", "linux-6.9", "linux-6.12"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustParse(t *testing.T, text string) *Experiment {
	t.Helper()
	e, err := Parse("x.toml", folder(t), []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

const twoRulesets = `
[traffic]
size = [64, 1518]

[traffic.streams.probe]
dst_port = 23
rate = "1kpps"
expect = "drop"

[[case]]
name = "today"
dut.ruleset = "today.nft"

[[case]]
name = "proposed"
dut.ruleset = "proposed.nft"
dut.sysctl."net.ipv4.conf.all.rp_filter" = 1
steps.dut.collect = [{ run = "date", timeout = "2s", may_fail = true }]

[steps.dut]
collect = [
  "nft list ruleset",
]
`

func TestCasesAndTheirBaselines(t *testing.T) {
	for text, want := range map[string][]string{
		"title = 'alone'":         {"default < "},
		"dut.rules = [0, 10, 10]": {"rules=0 < ", "rules=10 < rules=0", "rules=10#2 < rules=0"},
		twoRulesets: {
			"today size=64 < ", "today size=1518 < ",
			"proposed size=64 < today size=64", "proposed size=1518 < today size=1518",
		},
		"traffic.size = [64, 128]\ndut.nat = [false, true]": {
			"size=64 nat=false < ", "size=64 nat=true < size=64 nat=false",
			"size=128 nat=false < ", "size=128 nat=true < size=128 nat=false",
		},
		"traffic.size = [64, 128]\ndut.nat = [false, true]\nmeasure.compare = 'size'": {
			"size=64 nat=false < ", "size=64 nat=true < ",
			"size=128 nat=false < size=64 nat=false", "size=128 nat=true < size=64 nat=true",
		},
		"dut.rules = [1, 2]\n[[case]]\nname = 'wire'\ndut = { mode = 'wire', rules = 0 }\n[[case]]\nname = 'b'": {
			"wire < ", "b rules=1 < wire", "b rules=2 < wire",
		},
		"[[case]]\nname = 'a'\ntraffic.size = [64, 128]\n[[case]]\nname = 'b'\ntraffic.size = [128, 256]": {
			"a size=64 < ", "a size=128 < ", "b size=128 < a size=128", "b size=256 < ",
		},
		"[[case]]\nname = 'a'\n[[case]]\nname = 'b'\ntraffic.size = [64, 1518]\n[[case]]\nname = 'c'\ntraffic.vlan = [7]": {
			"a < ", "b size=64 < a", "b size=1518 < ", "c vlan=7 < a",
		},
		"dut.image = 'linux-*'":                       {"image=linux-6.9 < ", "image=linux-6.12 < image=linux-6.9"},
		"dut.sysctl.net.ipv4.ip_early_demux = [1, 0]": {"net.ipv4.ip_early_demux=1 < ", "net.ipv4.ip_early_demux=0 < net.ipv4.ip_early_demux=1"},
		"dut.rules = [1]\nvars.rules = ['x']":         {"dut.rules=1 vars.rules=x < "},
		"[DUT]\nRules = [1e3]\nFIREWALL = 'NFTables'": {"rules=1e3 < "},
	} {
		var got []string
		for _, c := range mustParse(t, text).Cases {
			got = append(got, c.Name+" < "+c.Baseline)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s\n%s", text, diff)
		}
	}
}

func TestCaseOverridesAndAddsSteps(t *testing.T) {
	c := mustParse(t, twoRulesets).Cases[3]
	if probe := c.Streams[1]; probe.Sizes[0] != 1518 || probe.DstPort != [2]uint16{23, 23} || !probe.Drop || c.Streams[0].Drop {
		t.Errorf("streams %+v", c.Streams)
	}
	if c.Tuning[DUT].Sysctl["net.ipv4.conf.all.rp_filter"] != "1" || filepath.Base(c.Device.Ruleset) != "proposed.nft" || !c.Device.Filters {
		t.Errorf("device %+v, %+v", c.Device, c.Tuning)
	}
	want := []Step{{Run: "nft list ruleset", Place: "x.toml:22"}, {Run: "date", Timeout: 2 * time.Second, MayFail: true, Place: "x.toml:18"}}
	if diff := cmp.Diff(want, c.Steps[DUT][Collect]); diff != "" {
		t.Error(diff)
	}
}

func TestStreamToDropGoesOneWayUnlessItSaysOtherwise(t *testing.T) {
	s := mustParse(t, "[traffic]\ndirection = 'both'\nstreams.a.expect = 'drop'\nstreams.b = { expect = 'drop', direction = 'both' }").Cases[0].Streams
	if !s[0].Both || s[1].Both || !s[2].Both {
		t.Errorf("%+v", s)
	}
}

func TestSettingsFollowAVariable(t *testing.T) {
	e := mustParse(t, "dut.rules = { var = 'N' }\ndut.sysctl.'net.x' = { var = 'N' }\nvars.N = [1, 4]")
	if c := e.Cases[1]; len(e.Cases) != 2 || c.Device.Rules != 4 || c.Vars["N"] != "4" || c.Tuning[DUT].Sysctl["net.x"] != "4" {
		t.Errorf("%d cases, the last %+v", len(e.Cases), c)
	}
}

func TestDefaultSizeHoldsTheMarker(t *testing.T) {
	e := mustParse(t, "traffic.ip = [4, 6]")
	if four, six := e.Cases[0].Streams[0].Sizes[0], e.Cases[1].Streams[0].Sizes[0]; four != 64 || six <= 66 || six > 66+18 {
		t.Errorf("sizes %d and %d", four, six)
	}
}

// wantProblems checks that err has exactly the wanted problems, each as "LINE: words".
func wantProblems(t *testing.T, text string, err error, want []string) {
	t.Helper()
	if fault.Of(err) != fault.Input {
		t.Errorf("%s\ngave %v", text, err)
		return
	}
	lines := slices.DeleteFunc(strings.Split(err.Error(), "\n"), func(l string) bool { return strings.HasSuffix(l, "problems:") })
	good := len(lines) == len(want)
	for i := 0; good && i < len(want); i++ {
		line, words, _ := strings.Cut(want[i], ": ")
		good = strings.HasPrefix(lines[i], "x.toml:"+line+": ") && strings.Contains(lines[i], words)
	}
	if !good {
		t.Errorf("%s\ngave %v\nwant %q", text, err, want)
	}
}

func TestProblemsComeTogetherWithLineAndRemedy(t *testing.T) {
	many := "[" + strings.Repeat("1,", 101) + "]"
	for text, want := range map[string][]string{
		"[dut]\nrulse = 1\nnat = 'yes'\n[traffic]\nsize = [64,\n 20]\n[mesure]\nrounds = 3": {
			`2: did you mean "rules"?`, "3: true or false", "6: from 64 to 16000", `7: did you mean "measure"?`,
		},
		"":                                           {"1: sets nothing"},
		"rules = 5":                                  {"1: belongs in [dut]"},
		"dut = 5":                                    {"1: must be a table"},
		"\n\ndut.mode = route":                       {`3: text in "quotes"`},
		"traffic.flows = 10,000":                     {"1: without separators"},
		"title = “x”":                                {"1: TOML can't read a character"},
		"title\u00a0= 'x'":                           {"1: replace the no-break space"},
		"[dut]\nrules = 1\nrules = 2":                {"3: once"},
		"[dut]\nrules = 1\nRULES = 2":                {"3: also set on line 2"},
		"dut.mode = 'brigde'":                        {`1: did you mean "bridge"?`},
		"dut.rules = []":                             {"1: empty list"},
		"dut.rules = [[1]]":                          {"1: not a list"},
		"dut.rules = -1":                             {"1: give 0 to"},
		"dut.ruleset = 'gone.nft'":                   {"1: can't find"},
		"dut.rules = { var = 'M' }\nvars.N = 1":      {`1: follows the variable "M"`},
		"vars.'a b' = 1":                             {"1: environment variable"},
		"dut.firewall = 'none'\ndut.rules = 5":       {"2: needs a firewall"},
		"dut.mode = 'custom'\ndut.nat = true":        {"2: configures nothing"},
		"traffic.ip = 6\ntraffic.size = 64":          {"2: the smallest that can is"},
		"traffic.ip = 6\ntraffic.dst = '198.19.0.2'": {"2: not IPv6"},
		"[traffic]\nsrc = '198.18.0.2'\nsrc_port = 1\ndst_port = '1-9'\nflows = 10": {"5: flows"},
		"traffic.expect = 'drop'":                            {"1: nothing to measure"},
		"measure.kind = 'syscall'\ntraffic.size = [64, 128]": {"2: never reaches"},
		"measure.duration = 5":                               {`1: like "2s"`},
		"measure.margin = '1'":                               {"1: percentage"},
		"measure.rounds = 3\nmeasure.precision = '1%'":       {"1: keep one"},
		"measure.kind = 'command'":                           {"1: needs measure.command"},
		"measure.compare = 'ruls'\ndut.rules = [1]":          {"1: no axis"},
		"[case]\nname = 'a'":                                 {"1: double brackets"},
		"[[case]]\ndut.rules = 1":                            {"1: no name"},
		"[[case]]\nname = 'a'\n[[case]]\nname = 'a'":         {"3: also named"},
		"steps.dut.start = ['x']":                            {`1: did you mean "startup"?`},
		"steps.dut.run = [{ cmd = 'x' }, 7]":                 {"1: unknown key", "1: needs text"},
		"vars.a = " + many + "\nvars.b = " + many:            {"2: more than 10000 cases"},
	} {
		_, err := Parse("x.toml", folder(t), []byte(text))
		wantProblems(t, text, err, want)
	}
}

func TestChoicesNeedNoExpansion(t *testing.T) {
	text := ""
	for i := range 40 {
		text += fmt.Sprintf("vars.k%d = ['a', 'b']\n", i)
	}
	e, err := ParseChoices("x.toml", ".", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	choice := make([]int, 40)
	choice[7] = 1
	if c, err := e.Pick(choice); err != nil || c.Vars["k7"] != "b" || c.Vars["k8"] != "a" {
		t.Errorf("picked %+v (%v)", c, err)
	}
}

func TestBaselinesDifferOnlyOnTheComparedAxis(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, product := "", 1
		for _, key := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"traffic.size", "traffic.flows", "dut.rules", "vars.x"}), 1, 4, rapid.ID).Draw(t, "keys") {
			values, _ := json.Marshal(rapid.SliceOfNDistinct(rapid.IntRange(64, 1518), 1, 3, rapid.ID).Draw(t, key))
			text, product = text+fmt.Sprintf("%s = %s\n", key, values), product*(1+strings.Count(string(values), ","))
		}
		e, err := Parse("x.toml", ".", []byte(text))
		if err != nil || len(e.Cases) != product {
			t.Fatalf("%v, or not %d cases", err, product)
		}
		first := e.Axes[slices.IndexFunc(e.Axes, func(a Axis) bool { return a.Key == e.Compare })].Values[0]
		for _, c := range e.Cases {
			i := slices.IndexFunc(e.Cases, func(b *Case) bool { return b.Name == c.Baseline })
			if (i < 0) != (c.Settings[e.Compare] == first) {
				t.Fatalf("%s has the baseline %q", c.Name, c.Baseline)
			}
			for key, value := range c.Settings {
				if key == e.Compare {
					value = first
				}
				if i >= 0 && e.Cases[i].Settings[key] != value {
					t.Fatalf("%s is compared with %s", c.Name, c.Baseline)
				}
			}
		}
	})
}

const threeHosts = `speed = "10Gbps"
[hosts.source]
ssh = "root@tester"
port = "ens1f0"
cpus = "2-4,7"
address = "198.18.0.9"
[hosts.dut]
exec = ["docker", "exec", "-i", "router"]
in = "cxl0"
out = "cxl1"
restart = "Reboot"
`

func TestLab(t *testing.T) {
	l, err := ParseLab("x.toml", ".", []byte(threeHosts))
	if err != nil {
		t.Fatal(err)
	}
	source, dut := l.Host(Source), l.Host(DUT)
	if l.Speed != 1e10 || !slices.Equal(source.CPUs, []int{2, 3, 4, 7}) || source.Address[0].String() != "198.18.0.9/24" || dut.Restart != "reboot" || len(dut.Exec) != 4 {
		t.Errorf("%+v\n%+v", source, dut)
	}
	for text, want := range map[string][]string{
		"speed = 'fast'\n[hosts.dut]\nshh = 'x'":   {"1: link speed", `3: did you mean "ssh"?`},
		"[hosts.dut]\nssh = '-oProxyCommand=x'":    {"2: no ssh destination"},
		"[hosts.dut]\nexec = 'docker exec'":        {"2: list of words"},
		"[hosts.dut]\nin = 'a'":                    {"2: mac or gateway"},
		"[hosts.dut]\nssh = 'a'\nvm.cpus = 1":      {"2: several ways in"},
		"[hosts.source]\nssh = 'a'\nport = 'a; b'": {"3: no port's name"},
	} {
		_, err := ParseLab("x.toml", ".", []byte(text))
		wantProblems(t, text, err, want)
	}
}

func TestSchemaHasEveryKeyAndNoOther(t *testing.T) {
	at := func(schema map[string]any, path ...string) any {
		var v any = schema
		for _, name := range path {
			v = v.(map[string]any)[name]
		}
		return v
	}
	s := Schema()
	if at(s, "additionalProperties") != false || at(s, "properties", "case", "items", "properties", "dut", "properties", "rules") == nil {
		t.Error("the top level is open, or a case lacks dut.rules")
	}
	if kinds := at(s, "properties", "measure", "properties", "kind", "enum"); !reflect.DeepEqual(kinds, KindsThat(func(Kind) bool { return true })) {
		t.Errorf("kinds %v", kinds)
	}
	if at(LabSchema(), "properties", "hosts", "additionalProperties", "properties", "vm", "properties", "memory", "description") == nil {
		t.Error("a lab lacks vm.memory")
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{twoRulesets, threeHosts, "dut.rules = { var = 'N' }\nvars.N = [1, 2.0]", "[[case]]\n[case.dut]\n[[case.x]]\ny = [[{ a.b = 1 }]]"} {
		fuzz.Add(f, []byte(seed))
	}
	dir := folder(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := Parse("x.toml", dir, data)
		_, labErr := ParseLab("x.toml", dir, data)
		for _, err := range []error{err, labErr} {
			if err != nil && (fault.Of(err) != fault.Input || !strings.HasPrefix(err.Error(), "x.toml")) {
				t.Fatalf("an error without its place: %v", err)
			}
		}
		if err == nil {
			if _, err := json.Marshal(e.Axes); err != nil || len(e.Cases) == 0 {
				t.Fatalf("%d cases (%v)", len(e.Cases), err)
			}
		}
	})
}

func TestASettingWithoutEffectIsRefused(t *testing.T) {
	const syscall, wire, receive = "measure.kind = 'syscall'\n", "dut.mode = 'wire'\n", "dut.mode = 'receive'\n"
	for text, want := range map[string]string{
		"dut.mode = ['route', 'custom']\ndut.cores = 2":                 "configures nothing",
		"dut.mode = 'custom'\ndut.in_address = '10.0.0.1'":              "configures nothing",
		"dut.mode = 'bridge'\ndut.out_address = '10.0.0.1'":             "a bridge has no address",
		"traffic.ip = 4\ndut.in_address = 'fd00::1'":                    "no IPv4 address",
		wire + "dut.cores = 1":                                          "needs a device",
		wire + "dut.in = 'lan'":                                         "has no device",
		wire + "dut.image = 'linux-6.9'":                                "has no device",
		wire + "dut.nic.ring = 512":                                     "has no device",
		wire + "steps.dut.startup = 'true'":                             "has no device",
		wire + "traffic.vlan_out = 5":                                   "has no device",
		receive + "dut.out = 'wan'":                                     "nothing leaves the device",
		receive + "dut.rules = 5":                                       "before any rule or route",
		receive + "dut.routes = 5":                                      "before any rule or route",
		syscall + "traffic.flows = 5":                                   "sends no traffic",
		syscall + "measure.warmup = '1s'":                               "no effect",
		syscall + "measure.command.unit = 'x'":                          `"command"`,
		"measure.kind = 'burst'\nmeasure.loss = '1%'":                   `"throughput" or "latency"`,
		"measure.kind = 'loss'\nmeasure.slice = '5ms'":                  `"forwarding"`,
		"measure.kind = 'latency'\nmeasure.loss = ['0%', '1%']":         "one goal",
		"\nsteps.dut.run = { run = 'x', needs = 'y', may_fail = true }": "needs has no effect",
	} {
		_, err := Parse("x.toml", folder(t), []byte(text))
		wantProblems(t, text, err, []string{"2: " + want})
	}
	// What cases share may pass one of them by.
	mustParse(t, "dut.mode = ['wire', 'bridge', 'route']\ndut.in = 'lan'\ndut.in_address = '10.0.0.1'\nsteps.dut.startup = 'true'")
	mustParse(t, receive+"measure.kind = 'iperf3'\ndut.rules = 5")
}

func TestPortsAndAddressesOfTheDevice(t *testing.T) {
	d := mustParse(t, "dut = { in = 'br-lan', in_address = ' 192.168.1.1 , fd00::1/48' }").Cases[0].Device
	if got := fmt.Sprint(d.In, d.InAddress); got != "br-lan[192.168.1.1/24 fd00::1/48]" {
		t.Error(got)
	}
	for text, want := range map[string]string{
		"dut.in = 'eth+'":                     "can't name a port",
		"dut.out = 'sixteen-letters-'":        "up to 15",
		"dut = { in = 'a', out = 'a' }":       "its own name",
		"dut.in_address = '192.168.1.0/24'":   `like "192.168.1.1/24"`,
		"dut.in_address = '192.168.1.255/24'": "whole network",
		"dut.in_address = '192.168.1.1/32'":   "no room for a tester",
		"dut.in_address = '127.0.0.1'":        "router's address",
	} {
		_, err := Parse("x.toml", folder(t), []byte(text))
		wantProblems(t, text, err, []string{"1: " + want})
	}
}

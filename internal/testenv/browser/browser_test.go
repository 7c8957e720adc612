package browser

import (
	"strings"
	"testing"
)

func TestNoticesWhatAPageDoesWrong(t *testing.T) {
	tab := New(t)
	tab.OpenHTML([]byte(`<p onmousemove="this.textContent = 'touched'">fine</p>`))
	tab.Hover("p")
	if text, problems := tab.Text("p"), tab.Problems(); text != "touched" || problems != nil {
		t.Errorf("a sound page shows %q and has the problems %q", text, problems)
	}
	tab.OpenHTML([]byte(`<img src="absent.png"><script>console.error("x"); missing()</script>`))
	problems := strings.Join(tab.Problems(), "\n")
	for _, want := range []string{"a request for file://", "console.error", "missing is not defined"} {
		if !strings.Contains(problems, want) {
			t.Errorf("no %q among the problems:\n%s", want, problems)
		}
	}
}

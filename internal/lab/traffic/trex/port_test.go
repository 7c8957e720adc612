package trex

import (
	"encoding/json"
	"strings"
	"testing"

	"twice/internal/testenv/fuzz"
)

func FuzzDecode(f *testing.F) {
	fuzz.Add(f, `{"id": 1, "result": {"state": "TX", "attr": {"link": {"up": true}}}}`)
	fuzz.Add(f, `{"error": {"message": "Bad", "specific_err": "port is owned"}}`)
	fuzz.Add(f, `[{"result": 7}`)
	f.Fuzz(func(t *testing.T, text string) {
		err := decode("get_port_status", []byte(text), new(status))
		if err == nil && !json.Valid([]byte(text)) || err != nil && !strings.Contains(err.Error(), "get_port_status") {
			t.Errorf("%q gave %v", text, err)
		}
	})
}

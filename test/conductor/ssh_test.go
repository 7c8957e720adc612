package conductor_test

import "testing"

func viaSSH(t *testing.T, phases ...string) (*rig, []string) { t.Skip(); return nil, nil }

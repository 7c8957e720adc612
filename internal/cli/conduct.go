package cli

import "github.com/spf13/cobra"

func conductorCommands() []*cobra.Command { return nil }

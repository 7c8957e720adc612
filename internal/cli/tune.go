package cli

import "github.com/spf13/cobra"

func tuneCommands() []*cobra.Command { return nil }

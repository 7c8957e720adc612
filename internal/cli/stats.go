package cli

import "github.com/spf13/cobra"

func dataCommands() []*cobra.Command { return nil }

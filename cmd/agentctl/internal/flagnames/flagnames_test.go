package flagnames

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func exists(name protoreflect.FullName, rest []string) bool {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(name.Append(protoreflect.Name(rest[0])))
	if err != nil || len(rest) == 1 {
		return err == nil
	}
	field, ok := found.(protoreflect.FieldDescriptor)
	return ok && field.Message() != nil && exists(field.Message().FullName(), rest[1:])
}

func TestEachNameIsInTheAPI(t *testing.T) {
	for name := range names {
		parts := strings.Split(name, ".")
		if !slices.ContainsFunc([]string{"orchestrator", "analysis", "transcript", "sandbox"}, func(service string) bool {
			return exists(protoreflect.FullName("longhaul."+service+".v1."+parts[0]), parts[1:])
		}) {
			t.Errorf("%s is no field or method", name)
		}
	}
}

func TestEachSettingsFlagExists(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags, config.Provider, config.Model, config.Compaction, config.Limits, config.Workspace, config.Image, config.Sandbox)
	for name, ours := range names {
		if flag, ok := strings.CutPrefix(ours, "--"); ok && !strings.Contains(name, "Request.") && flags.Lookup(flag) == nil {
			t.Errorf("%s becomes %s, which is no flag", name, ours)
		}
	}
}

func TestReplace(t *testing.T) {
	for text, want := range map[string]string{
		"the limit was reached (Options.max_steps)":      "the limit was reached (--max-steps)",
		"check Model.base_url and Model.api.":            "check --base-url and --api.",
		"set Settings.worker_model.context_window":       "set analyze.worker_window",
		`set Options.prices["a[1]"], or stop`:            `set [prices."a[1]"] in the config file (input and output, in dollars for a million tokens), or stop`,
		"set Options.prices":                             `set [prices."MODEL"] in the config file (input and output, in dollars for a million tokens)`,
		`no file "a \" Spec.image"; give Spec.image`:     `no file "a \" Spec.image"; give --image`,
		"src/Model.name MyModel.name Model.names Go.mod": "src/Model.name MyModel.name Model.names Go.mod",
	} {
		if got := Replace(text); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestOnlyAServicesOwnWordsChange(t *testing.T) {
	// $ is the service's, and % someone else's.
	for _, template := range []string{
		`notice: "$"`, `rejected: "$"`, `retry {reason: "$"}`, `turn_end {reason: "$" answer: "%" check {output: "%"}}`,
		`compaction {fallbacks: ["$", "$"] focus: "%" rendered {text: "%"}}`, `opened {session {title: "%" outcome_reason: "$"}}`,
		`text: "%"`, `tool_result {text: "%"}`, `reply {tool_calls {arguments: "%"}}`,
	} {
		parse := func(ours string) proto.Message {
			event := &orchestratorv1.SessionResponse{}
			if err := prototext.Unmarshal([]byte(strings.NewReplacer("$", ours, "%", "Spec.image").Replace(template)), event); err != nil {
				t.Fatal(err)
			}
			return event
		}
		got := parse("Spec.image")
		if err := received(got, nil); err != nil || !proto.Equal(got, parse("--image")) {
			t.Errorf("%s became %v, %v", template, got, err)
		}
	}
}

func TestErrorsKeepTheirCodes(t *testing.T) {
	got := status.Convert(received(nil, status.Error(codes.NotFound, "give Spec.image")))
	if got.Code() != codes.NotFound || got.Message() != "give --image" {
		t.Errorf("got %v", got)
	}
	if err := received(nil, io.EOF); err != io.EOF { //nolint:errorlint // gRPC compares it so.
		t.Errorf("the end of a stream became %v", err)
	}
}

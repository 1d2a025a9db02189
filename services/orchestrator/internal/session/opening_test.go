package session

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// An option that is added to the API must be stored for a takeover, or be named here.
func TestEveryOptionIsStoredOrLeftOutOnPurpose(t *testing.T) {
	leftOut := []protoreflect.Name{
		"model", "policy", "sandbox", // They are in the settings.
		"workspace_named", "checkout", // They matter only to the first opening.
		"mcp_servers", "notify_url", // They are secret.
	}
	given := (&orchestratorv1.Options{}).ProtoReflect()
	fields := given.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.IsList():
			list := given.Mutable(field).List()
			list.Append(list.NewElement())
		case field.IsMap():
			given.Mutable(field).Map().Mutable(protoreflect.ValueOfString("key").MapKey())
		case field.Message() != nil:
			given.Mutable(field)
		default:
			given.Set(field, protoreflect.ValueOf(map[protoreflect.Kind]any{
				protoreflect.BoolKind: true, protoreflect.StringKind: "text", protoreflect.Int32Kind: int32(1), protoreflect.DoubleKind: 1.0,
			}[field.Kind()]))
		}
	}
	stored := newOpening(&orchestratorv1.Open{Options: given.Interface().(*orchestratorv1.Options)}).unstored.GetOptions().ProtoReflect()
	for i := range fields.Len() {
		if field := fields.Get(i); stored.Has(field) == slices.Contains(leftOut, field.Name()) {
			t.Errorf("%s: stored is %t", field.Name(), stored.Has(field))
		}
	}
}

// Performs one action with franz-go. Usage: driver ADDRESS ACTION < arguments.json > result.json
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type arguments struct {
	Topic      string
	Records    [][3]any
	Codec      string
	Count      int
	Group      string
	Protocol   string
	Offset     int64
	FetchBytes int32 `json:"fetch_bytes"`
	Partitions int32
	Config     map[string]*string
	Before     int64
}

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	var given arguments
	check(json.NewDecoder(os.Stdin).Decode(&given))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var result any
	switch action := os.Args[2]; action {
	case "produce":
		produce(ctx, given)
	case "consume":
		result = consume(ctx, given)
	default:
		result = administer(ctx, action, given)
	}
	check(json.NewEncoder(os.Stdout).Encode(result))
}

func produce(ctx context.Context, given arguments) {
	client := connect(kgo.ProducerBatchCompression(codecs[given.Codec]), kgo.DefaultProduceTopic(given.Topic))
	defer client.Close()
	var records []*kgo.Record
	for _, row := range given.Records {
		record := &kgo.Record{Key: bytes(row[0]), Value: bytes(row[1])}
		for _, header := range row[2].([]any) {
			pair := header.([]any)
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: pair[0].(string), Value: bytes(pair[1])})
		}
		records = append(records, record)
	}
	check(client.ProduceSync(ctx, records...).FirstErr())
}

func consume(ctx context.Context, given arguments) (rows [][]any) {
	start := map[string]map[int32]kgo.Offset{given.Topic: {0: kgo.NewOffset().At(given.Offset)}}
	options := []kgo.Opt{kgo.ConsumePartitions(start)}
	if given.Group != "" {
		options = []kgo.Opt{kgo.ConsumerGroup(given.Group), kgo.ConsumeTopics(given.Topic)}
	}
	if given.Protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := connect(append(options, kgo.FetchMaxPartitionBytes(given.FetchBytes))...)
	defer client.Close()
	for len(rows) < given.Count {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			headers := [][]any{}
			for _, header := range record.Headers {
				headers = append(headers, []any{header.Key, text(header.Value)})
			}
			row := []any{record.Offset, record.Timestamp.UnixMilli(), text(record.Key), text(record.Value), headers}
			rows = append(rows, row)
		})
	}
	if given.Group != "" {
		check(client.CommitUncommittedOffsets(ctx))
	}
	return rows
}

func administer(ctx context.Context, action string, given arguments) any {
	admin := kadm.NewClient(connect())
	defer admin.Close()
	topic := given.Topic
	switch action {
	case "create":
		must(admin.CreateTopic(ctx, given.Partitions, -1, given.Config, topic))
	case "grow":
		check(must(admin.UpdatePartitions(ctx, int(given.Partitions), topic)).Error())
	case "alter":
		var changes []kadm.AlterConfig
		for name, value := range given.Config {
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value})
		}
		check(must(admin.AlterTopicConfigs(ctx, changes, topic))[0].Err)
	case "describe":
		config := map[string]*string{}
		for _, entry := range must(admin.DescribeTopicConfigs(ctx, topic))[0].Configs {
			config[entry.Key] = entry.Value
		}
		return []any{len(must(admin.ListTopics(ctx, topic))[topic].Partitions), config}
	case "delete_records":
		var offsets kadm.Offsets
		offsets.AddOffset(topic, 0, given.Before, -1)
		check(must(admin.DeleteRecords(ctx, offsets)).Error())
	case "delete":
		must(admin.DeleteTopic(ctx, topic))
	default:
		check(fmt.Errorf("unknown action %q", action))
	}
	return nil
}

func connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(os.Args[1]))...))
}

func bytes(value any) []byte {
	if value == nil {
		return nil
	}
	return []byte(value.(string))
}

func text(value []byte) any {
	if value == nil {
		return nil
	}
	return string(value)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

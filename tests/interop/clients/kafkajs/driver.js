// Performs one action with kafkajs. Usage: node driver.js ADDRESS ACTION < arguments.json > result.json

const { readFileSync } = require("node:fs");
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [address, action] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING, requestTimeout: 60000 });
const text = (bytes) => (bytes === null ? null : bytes.toString());

async function using(client, work) {
  await client.connect();
  try {
    return await work(client);
  } finally {
    await client.disconnect();
  }
}

function produce({ topic, records, codec }) {
  const messages = records.map(([key, value, headers]) => ({ key, value, headers: Object.fromEntries(headers) }));
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  return using(producer, () => producer.send({ topic, messages, compression }));
}

// kafkajs reads only in a group, so a reader without one gets a group of its own.
function consume({ topic, count, group, offset, fetch_bytes }) {
  const groupId = group ?? `alone-on-${topic}`;
  const consumer = kafka.consumer({ groupId, maxBytesPerPartition: fetch_bytes, maxWaitTimeInMs: 100 });
  return using(consumer, async () => {
    await consumer.subscribe({ topic, fromBeginning: true });
    const rows = [];
    return new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
      consumer.on(consumer.events.END_BATCH_PROCESS, () => rows.length >= count && resolve(rows));
      const eachMessage = async ({ message }) => {
        const headers = Object.entries(message.headers).map(([name, value]) => [name, text(value)]);
        rows.push([Number(message.offset), Number(message.timestamp), text(message.key), text(message.value), headers]);
      };
      consumer.run({ eachMessage }).catch(reject);
      if (group === null) consumer.seek({ topic, partition: 0, offset: String(offset) });
    });
  });
}

const entries = (config) => Object.entries(config).map(([name, value]) => ({ name, value }));
const resource = (name) => ({ type: ConfigResourceTypes.TOPIC, name });

const administration = {
  create: (admin, { topic, partitions, config }) =>
    admin.createTopics({ topics: [{ topic, numPartitions: partitions, configEntries: entries(config) }] }),
  grow: (admin, { topic, partitions }) => admin.createPartitions({ topicPartitions: [{ topic, count: partitions }] }),
  alter: (admin, { topic, config }) =>
    admin.alterConfigs({ resources: [{ ...resource(topic), configEntries: entries(config) }] }),
  async describe(admin, { topic }) {
    const { topics } = await admin.fetchTopicMetadata({ topics: [topic] });
    const { resources } = await admin.describeConfigs({ resources: [resource(topic)], includeSynonyms: true });
    const config = Object.fromEntries(resources[0].configEntries.map((each) => [each.configName, each.configValue]));
    return [topics[0].partitions.length, config];
  },
  async delete_records(admin, { topic, before }) {
    await admin.fetchTopicOffsets(topic); // kafkajs looks for the leader before it loads any metadata.
    await admin.deleteTopicRecords({ topic, partitions: [{ partition: 0, offset: String(before) }] });
  },
  delete: (admin, { topic }) => admin.deleteTopics({ topics: [topic] }),
};

const given = JSON.parse(readFileSync(0, "utf8"));
const work = { produce, consume }[action]?.(given) ?? using(kafka.admin(), (admin) => administration[action](admin, given));
work.then(
  (result) => console.log(JSON.stringify(result ?? null)),
  (error) => {
    console.error(`${error.type ?? error.name}: ${error.message}`);
    process.exitCode = 1;
  },
);
